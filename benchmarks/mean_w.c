/* Adam's mean w on x²/2, for blocks of 64 orbits, which the compiler vectorises. */
#include <math.h>

enum { LANES = 64 };

/* With -DONE_DIVISION the step reuses w's quotient. That rounds differently from the rule. */
void mean_w(long cells, long steps, const double *beta1, const double *beta2, double *out) {
    const double eta = 1e-3, eps = 1e-8;
    for (long first = 0; first < cells; first += LANES) {
        double x[LANES], m[LANES], v[LANES], sum[LANES], b1[LANES], b2[LANES];
        for (int i = 0; i < LANES; i++) {
            x[i] = 1, m[i] = v[i] = sum[i] = 0;
            b1[i] = beta1[first + i], b2[i] = beta2[first + i];
        }
        for (long t = 0; t < steps; t++)
            for (int i = 0; i < LANES; i++) {
                m[i] = b1[i] * m[i] + (1 - b1[i]) * x[i];
                v[i] = b2[i] * v[i] + (1 - b2[i]) * x[i] * x[i];
                double p = sqrt(v[i]) + eps, sharpness = 1 / p;
#ifdef ONE_DIVISION
                x[i] -= eta * m[i] * sharpness;
#else
                x[i] -= eta * m[i] / p;
#endif
                sum[i] += sharpness;
            }
        for (int i = 0; i < LANES; i++)
            out[first + i] = sum[i] / steps * eta * (1 - b1[i]) / (1 + b1[i]);
    }
}
