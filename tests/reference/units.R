source("common.R")
library(lavaan)

measures <- c("npar", "df", "chisq", "chisq.scaled", "cfi", "rmsea")
summarised <- function(fit) {
  stopifnot(lavInspect(fit, "converged"))
  params <- parameterEstimates(fit)
  list(llf = logLik(fit)[1], measures = as.list(fitMeasures(fit)[intersect(measures, names(fitMeasures(fit)))]), params = params[intersect(names(params), c("lhs", "op", "rhs", "level", "est", "se"))])
}

# Occasions side by side, with shared loadings and intercepts, and each item's residuals correlated over time.
times <- c(0, 1, 3, 4)
wide <- reshape(read_logits("units_waves"), v.names = paste0("x", 1:4), idvar = "id", timevar = "time", direction = "wide", sep = "_")
item <- rep(1:4, each = 4)
pairs <- combn(times, 2)
measurement <- c(
  sprintf("t%d =~ NA*x%d_%d + l%d*x%d_%d", times, item, times, item, item, times),
  sprintf("x%d_%d ~ i%d*1", item, times, item),
  sprintf("x%d_%d ~~ x%d_%d", rep(1:4, each = 6), pairs[1, ], rep(1:4, each = 6), pairs[2, ])
)
free <- c("t0 ~~ 1*t0", "t1 + t3 + t4 ~ 1")
growth <- c(
  "level =~ 1*t0 + 1*t1 + 1*t3 + 1*t4", "slope =~ 0*t0 + 1*t1 + 3*t3 + 4*t4", "slope ~ 1",
  "t0 ~~ d*t0", "level ~~ v*level", "d + v == 1"
)
over_time <- function(lines) summarised(sem(c(measurement, lines), wide, missing = "ml", estimator = "MLR"))

two_levels <- function(text, name, ...) {
  estimator <- if (text == texts$shared) "MLR" else "ML"
  summarised(sem(text, read_logits(name), cluster = "id", estimator = estimator, fixed.x = text != texts$paths,
    em.h1.args = list(tol = 1e-10, max_iter = 5000), ...))
}
texts <- list(
  shared = "level: 1\nw =~ NA*x1 + a*x1 + b*x2 + c*x3 + d*x4\nw ~~ 1*w\nlevel: 2\nm =~ NA*x1 + a*x1 + b*x2 + c*x3 + d*x4",
  covariates = "level: 1\nw =~ x1 + x2 + x3 + x4\nw ~ stress\nlevel: 2\nm =~ x1 + x2 + x3 + x4\nm ~ age",
  paths = "level: 1\nx1 ~ x2 + stress\nx3 ~ x1\nlevel: 2\nx1 ~ x2\nx3 ~ x1 + age"
)
store("units", "lavaan", list(
  texts = texts, free = over_time(free), growth = over_time(growth),
  levels = lapply(texts, two_levels, "units_rows"), gaps = two_levels(texts$covariates, "units_rows_gaps", missing = "ml")
))
