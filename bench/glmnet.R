# Serves fits of one problem. Each line of input is a tolerance and the strengths of a path.
suppressMessages(library(glmnet))
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
shape <- as.integer(arguments[2:3])
doubles <- function(name) readBin(name, "double", file.size(name) / 8)

y <- factor(doubles("y"))
X <- if (file.exists("indptr")) {
  sparseMatrix(i = doubles("indices"), p = doubles("indptr"), x = doubles("data"), dims = shape, index1 = FALSE)
} else {
  matrix(doubles("data"), shape[1])
}
family <- if (nlevels(y) > 2) "multinomial" else "binomial"
glmnet.control(fdev = 0, devmax = 1, mxit = 1000) # or it ends a path early

input <- file("stdin", "r")
repeat {
  cat("ready\n")
  flush(stdout())
  if (!length(request <- scan(input, nlines = 1, quiet = TRUE))) break
  fit <- glmnet(
    X, y, family,
    alpha = as.numeric(arguments[4]), lambda = request[-1] / shape[1], standardize = FALSE, thresh = request[1],
    maxit = 1e8
  )
  entries <- summary(do.call(rbind, c(fit$beta)))
  writeBin(as.double(t(as.matrix(entries))), "coefs")
  writeBin(as.double(fit$a0), "intercepts")
}
