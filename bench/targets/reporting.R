# Times rms's validate on a table whose last column is the outcome. Prints the seconds, then for Dxy, the Brier score,
# the slope and the intercept their apparent values and their optimism, then three predictions of a fit with splines.
suppressMessages(library(rms))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1])
fit <- lrm(y ~ ., data = table, x = TRUE, y = TRUE)
set.seed(0)
seconds <- system.time(found <- validate(fit, B = as.integer(arguments[2])))[["elapsed"]]
curved <- glm(y ~ splines::ns(x0, 4) + splines::bs(x1, df = 5), binomial, table, epsilon = 1e-12)
beyond <- predict(curved, data.frame(x0 = c(-6, 0, 6), x1 = c(5, 0, -5)), type = "response")
cat(format(c(seconds, found[c("Dxy", "B", "Slope", "Intercept"), c("index.orig", "optimism")], beyond), digits = 15))
