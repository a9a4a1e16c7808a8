"""The written models, one module per family. ``ortstress_models.index`` lists the modules."""
