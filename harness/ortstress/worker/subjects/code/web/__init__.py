"""Web services as callables: a request goes in, and its status and body come out."""
