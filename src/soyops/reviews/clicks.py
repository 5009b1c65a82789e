"""What the labelling page asks of SAM, and is answered."""

from pydantic import Field

from soyops.core.schema import Frozen, RequestModel
from soyops.reviews.records import MAX_BOXES, ClassName, Labelled
from soyops.sam.prompts import Prompt, Region


class View(RequestModel):
    view: Region = Field(description="The part of the photo that is on the screen.")
    waits: bool = Field(default=True, description="For a few seconds, if SAM has not read that part yet.")


class SimilarRequest(View):
    labelled: list[Labelled] = Field(default=[], max_length=MAX_BOXES, description="The photo's objects so far.")


class OutlineRequest(SimilarRequest):
    prompt: Prompt
    label: ClassName


class SamAnswer(Frozen):
    ready: bool = Field(description="If not, ask again.")
    objects: list[Labelled] = []
    examples_needed: int = Field(description="How many objects this photo needs before similar ones can be found.")
