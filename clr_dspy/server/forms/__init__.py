"""Finds the form in which a request wants its answer: prose, JSON, or the fields of a DSPy signature."""

from clr_dspy.server.chat import Chat
from clr_dspy.server.forms.dspy_prompts import dspy_form
from clr_dspy.server.forms.fields import Fields
from clr_dspy.server.forms.json_mode import json_form
from clr_dspy.server.forms.prose import Prose, prose_form

__all__ = ["Fields", "Form", "Prose", "form_of", "is_for_dspy"]

Form = Fields | Prose


def form_of(chat: Chat) -> Form:
    return dspy_form(chat) or json_form(chat) or prose_form(chat)


def is_for_dspy(form: Form) -> bool:
    return isinstance(form, Fields) and form.for_dspy
