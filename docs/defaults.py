"""A Griffe extension, so that the reference shows `tol=1e-3` and not `tol=Settings.tol`."""

from griffe import ExprAttribute, ExprName, Extension


class ShowDefaults(Extension):
    def on_function(self, *, func, loader, **_):
        for parameter in func.parameters:
            if isinstance(parameter.default, ExprAttribute | ExprName):
                path = parameter.default.canonical_path
                if path.startswith("emstep.") and loader.modules_collection[path].is_attribute:
                    parameter.default = loader.modules_collection[path].value
