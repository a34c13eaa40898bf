"""Finds the case, the activity and the time among the names that people give them."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from streamer.events.reasons import Reason, Unusable, shown

_NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def plain(name: str) -> str:
    """A name without its case, spacing and punctuation."""
    return _NOT_ALPHANUMERIC.sub("", name).casefold()


@dataclass(frozen=True, slots=True, eq=False)
class Role:
    """A field that every event needs. Its `likely` names count only when no `sure` one is there."""

    label: str
    own: str
    disco: str
    sure: frozenset[str]
    likely: frozenset[str]

    @property
    def option(self) -> str:
        return f"{self.label}_field"

    @property
    def flag(self) -> str:
        return f"--{self.label}-field"

    def surely(self, names: Sequence[str]) -> list[str]:
        plains = [plain(name) for name in names]
        # Disco writes its own three columns, and then the original log's under their old names.
        wanted = {self.disco} if all(role.disco in plains for role in ROLES) else self.sure
        return [name for name, key in zip(names, plains, strict=True) if key in wanted]

    def candidates(self, names: Sequence[str]) -> list[str]:
        return self.surely(names) or [name for name in names if plain(name) in self.likely]

    def only(self, candidates: Sequence[str], names: Sequence[str]) -> str:
        """The one candidate; with none or several, the user must choose."""
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            both = " and ".join(map(shown, candidates[:5]))
            message = f"{both} could each be the {self.label}; choose with {self.flag}"
            raise Unusable(Reason.AMBIGUOUS_FIELD, message)
        message = f"found no {self.own} among {shown(list(names))}; name the {self.label} with {self.flag}"
        raise Unusable(Reason.MISSING_FIELD, message)


def _role(label: str, own: str, disco: str, sure: str, likely: str) -> Role:
    return Role(label, own, disco, frozenset(sure.split()), frozenset(likely.split()))


CASE = _role(
    "case",
    "case_id",
    "caseid",
    sure="caseid case caseconceptname casekey casenumber caseidentifier casecaseid",
    likely="casename traceid trace processid processinstanceid processinstance processinstancekey procinstid "
    "instanceid number documentkey orderid ordernumber ticketid ticketnumber incidentid issuekey",
)
ACTIVITY = _role(
    "activity",
    "activity",
    "activity",
    sure="activity activityname conceptname eventconceptname activityen",
    likely="activityid activitycode event eventname eventtype task taskname action step status state "
    "incidentstate newvalue actname",
)
TIME = _role(
    "time",
    "timestamp",
    "completetimestamp",
    sure="timestamp timetimestamp eventtimetimestamp completetimestamp eventtime eventtimestamp "
    "sysupdatedon sysupdatedat",
    likely="time datetime date ts eventdate starttime starttimestamp startdate endtime endtimestamp enddate "
    "completetime completiontime completedat occurredat createdat updatedat changedat syscreatedon",
)
ROLES = (CASE, ACTIVITY, TIME)
