"""The question table: one form for the published data sets and for a user's own file."""

from framesift.schemas.questions.question import Question
from framesift.schemas.questions.table import Questions, read_questions
from framesift.schemas.questions.writing import import_questions, write_questions

__all__ = ["Question", "Questions", "import_questions", "read_questions", "write_questions"]
