# Times one peer on a table, with the given formula. Prints the least seconds, the log-likelihood, the coefficients,
# their standard errors, and the random intercepts' standard deviations in the order of their names.
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], stringsAsFactors = TRUE)
model <- as.formula(arguments[3])
fit <- switch(arguments[2],
  fixest = function() fixest::feglm(model, table, binomial, vcov = "iid", nthreads = 0, notes = FALSE),
  `lme4, 25 points` = function() lme4::glmer(model, table, binomial, nAGQ = 25),
  lme4 = function() lme4::glmer(model, table, binomial),
  glmmTMB = function() glmmTMB::glmmTMB(model, table, binomial)
)
timed <- function() system.time(found <<- suppressWarnings(fit()))[["elapsed"]]
seconds <- timed()
if (seconds < 8) seconds <- min(replicate(if (seconds < 3) 3 else 1, timed()), seconds)
own <- function(part) if (arguments[2] == "glmmTMB") part$cond else part
if (arguments[2] == "fixest") {
  figures <- c(coef(found), fixest::se(found, ssc = fixest::ssc(adj = FALSE)))
} else {
  variances <- unlist(own(lme4::VarCorr(found)))
  figures <- c(own(lme4::fixef(found)), sqrt(diag(as.matrix(own(vcov(found))))), sqrt(variances[sort(names(variances))]))
}
cat(format(c(seconds, logLik(found), figures), digits = 15))
