"""A user's own file: a program with a `CLRModule` nested in it, and a metric."""

import dspy

from clr_dspy import CLRModule


class Reader(dspy.Module):
    def __init__(self, k=3, **options):
        self.rewrite = dspy.Predict("question -> query")
        self.steps = {"answer": CLRModule("context, question -> answer: int", k=k, m=2, **options)}

    def forward(self, context, question):
        query = self.rewrite(question=question).query
        answer = self.steps["answer"](context=f"{context} ({query})", question=question).answer
        return dspy.Prediction(answer=answer, source=query)


def exact(example, prediction):
    return example.answer == prediction.answer
