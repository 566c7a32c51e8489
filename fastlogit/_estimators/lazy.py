def predict_lazily(model, X, offset, output):
    raise NotImplementedError
