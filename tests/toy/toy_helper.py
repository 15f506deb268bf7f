def multiply(a, b):
    # A comment.
    return a * b
