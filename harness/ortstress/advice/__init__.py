"""``ortstress advise``: what each way of sharing a model between threads costs, and which to choose."""
