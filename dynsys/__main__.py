from dynsys.cli import main

main()
