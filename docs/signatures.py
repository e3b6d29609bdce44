"""Shows each argument's real default in the reference. Griffe would take the first of a group, or of a choice."""

import griffe


class RealDefaults(griffe.Extension):
    def on_package(self, *, pkg, **_):
        self._mend(pkg)

    def _mend(self, parent):
        for member in parent.members.values():
            if member.is_alias:
                continue
            self._mend(member)
            if member.docstring and (member.is_function or member.is_class):
                sections = (each for each in member.docstring.parsed if each.kind.value == "parameters")
                for section in sections:
                    for previous, each in zip([None, *section.value], section.value, strict=False):
                        if each.name in member.parameters:
                            real = member.parameters[each.name]
                            each.value = real.default
                            if previous and each.description and each.description == previous.description:
                                each.annotation = real.annotation
