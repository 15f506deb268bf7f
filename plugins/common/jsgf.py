"""Compile a grammar in the JSpeech Grammar Format (JSGF) 1.0 to a finite-state acceptor."""

import math
import re
from collections import defaultdict
from functools import cache
from itertools import count, pairwise
from typing import Any

from avflow import SILENCES, AvflowError, LanguageModel

from .words import normalize_text

# A header, a grammar declaration or a rule definition.
JSGF_LINE = re.compile(r"^\s*(#jsgf\s+v|grammar\s+\S+\s*;|(public\s*)?<\S+>\s*=)", re.I | re.M)
MAX_STATE_COUNT = 200_000
SYNTAX = r"""
start: HEADER? ("grammar"i WORD ";")? (import | rule)*
import: "import"i RULE_NAME ";"
rule: [PUBLIC] RULE_NAME "=" alternatives ";"
alternatives: sequence ("|" sequence)*
sequence: [WEIGHT] item+
?item: WORD -> words
    | QUOTED -> words
    | RULE_NAME -> reference
    | "(" alternatives ")"
    | "[" alternatives "]" -> optional
    | item "*" -> star
    | item "+" -> plus

HEADER: /#JSGF[^;\n]*;?/i
PUBLIC: "public"i
RULE_NAME: /<[^<>\s]+>/
WEIGHT: /\/\s*(\d+\.?\d*|\.\d+)(e[+-]?\d+)?f?\s*\//i
QUOTED: /"(\\.|[^"\\\n])*"/
WORD: /[^\s;=|*+<>()\[\]{}\/"#\u201c\u201d]+/
TAG: /\{(\\.|[^}\\])*\}/
COMMENT: /\/\/[^\n]*/ | /\/\*[\s\S]*?\*\//
%ignore TAG
%ignore COMMENT
%ignore /\s+/
"""


@cache
def _create_parser() -> Any:
    import lark

    return lark.Lark(SYNTAX, parser="lalr")


def parse_jsgf(text: str, source_name: str) -> LanguageModel:
    """Return the sentences of all public rules. Tags are ignored.

    Raises:
        AvflowError: If `text` is malformed, has an import, or has recursion that is not at the end
            of a rule.
    """
    import lark

    try:
        tree = _create_parser().parse(text)
    except lark.UnexpectedInput as error:
        line = text.split("\n")[error.line - 1]
        raise AvflowError(
            f"{source_name}:{error.line}: invalid JSGF at '{line[error.column - 1 :].strip()}'; "
            "a rule has the form '<name> = word | word;'"
        ) from None
    for statement in tree.find_data("import"):
        (name,) = statement.children
        raise AvflowError(
            f"{source_name}:{name.line}: imports are not supported; "
            f"copy the rules of {name} into this file"
        )

    builder = _AcceptorBuilder(source_name)
    public_names = []
    for rule in tree.find_data("rule"):
        is_public, name, expansion = rule.children
        if name in builder.rules:
            raise AvflowError(f"{source_name}:{name.line}: the rule {name} is defined twice")
        builder.rules[str(name)] = expansion
        if is_public:
            public_names.append(name)
    if not public_names:
        raise AvflowError(f"{source_name}: the grammar must have a rule that starts with 'public'")
    for name in public_names:
        builder.add_reference(name, builder.START, builder.END, -math.log(len(public_names)))
    return builder.build_model()


class _AcceptorBuilder:
    """Thompson's construction. An expansion adds no arc into its source or out of its target."""

    START, END = 0, 1

    def __init__(self, source_name: str) -> None:
        import networkx

        self.rules: dict[str, Any] = {}
        self._source_name = source_name
        self._states = count(2)
        self._word_arcs: dict[int, list[tuple[str, int, float]]] = defaultdict(list)
        # An edge's `weight` is a negative log probability.
        self._epsilon_graph = networkx.MultiDiGraph()
        # The entry and the target state of each rule that is being expanded.
        self._active_rules: dict[str, tuple[int, int]] = {}

    def add_reference(self, token: Any, source: int, target: int, weight: float) -> None:
        # A reference may be qualified with the grammar's name.
        name = str(token) if token in self.rules else "<" + token[1:].rpartition(".")[2]
        location = f"{self._source_name}:{token.line}"
        if name == "<NULL>":
            self._add_epsilon(source, target, weight)
        elif name in self._active_rules:
            entry, rule_target = self._active_rules[name]
            if target != rule_target:
                raise AvflowError(f"{location}: {name} may refer to itself only at its end")
            self._add_epsilon(source, entry, weight)
        elif name in self.rules:
            entry = self._create_state()
            self._add_epsilon(source, entry, weight)
            self._active_rules[name] = (entry, target)
            self._add_expansion(self.rules[name], entry, target, 0.0)
            del self._active_rules[name]
        elif name != "<VOID>":
            raise AvflowError(f"{location}: the rule {token} is not defined")

    def build_model(self) -> LanguageModel:
        """Remove the epsilon arcs. Of equivalent arcs, the most probable remains."""
        import networkx

        state_indices = {self.START: 0}
        pending_states = [self.START]
        arc_weights: dict[tuple[int, str, int], float] = {}
        final_weights = {}
        while pending_states:
            state = pending_states.pop()
            self._epsilon_graph.add_node(state)
            costs = networkx.single_source_dijkstra_path_length(self._epsilon_graph, state)
            if self.END in costs:
                final_weights[state_indices[state]] = -costs[self.END]
            for reachable_state, cost in costs.items():
                for word, target, weight in self._word_arcs[reachable_state]:
                    if target not in state_indices:
                        state_indices[target] = len(state_indices)
                        pending_states.append(target)
                    arc = (state_indices[state], word, state_indices[target])
                    arc_weights[arc] = max(weight - cost, arc_weights.get(arc, -math.inf))
        arcs = [(*arc, weight) for arc, weight in arc_weights.items()]
        return LanguageModel.from_arcs(arcs, final_weights)

    def _add_expansion(self, tree: Any, source: int, target: int, weight: float) -> None:
        """Add paths from `source` to `target` for the parse tree `tree`, each with `weight`."""
        child = tree.children[0]
        match tree.data:
            case "words":
                text = re.sub(r"\\(.)", r"\1", child.removeprefix('"').removesuffix('"'))
                self._add_words(normalize_text(text).split(), source, target, weight)
            case "reference":
                self.add_reference(child, source, target, weight)
            case "alternatives":
                self._add_alternatives(tree.children, source, target, weight)
            case "optional":
                self._add_epsilon(source, target, weight)
                self._add_expansion(child, source, target, weight)
            case "star" | "plus":
                loop_start, loop_end = self._create_state(), self._create_state()
                self._add_epsilon(source, loop_start, weight)
                self._add_expansion(child, loop_start, loop_end, 0.0)
                self._add_epsilon(loop_end, loop_start, 0.0)
                self._add_epsilon(loop_end, target, 0.0)
                if tree.data == "star":
                    self._add_epsilon(source, target, weight)

    def _add_alternatives(
        self, sequences: list[Any], source: int, target: int, weight: float
    ) -> None:
        # An alternative without a weight has the weight 1.
        weights = [float((tree.children[0] or "1").strip("/fF \t\n")) for tree in sequences]
        total_weight = sum(weights)
        for sequence, own_weight in zip(sequences, weights, strict=True):
            if not own_weight:
                continue
            item_weight = weight + math.log(own_weight / total_weight)
            items = sequence.children[1:]
            for item, states in zip(items, self._divide(source, target, len(items)), strict=True):
                self._add_expansion(item, *states, item_weight)
                item_weight = 0.0

    def _add_words(self, words: list[str], source: int, target: int, weight: float) -> None:
        # A decoder allows silence between any two words.
        words = [word for word in words if word not in SILENCES]
        if not words:
            self._add_epsilon(source, target, weight)
            return
        for word, (start, end) in zip(words, self._divide(source, target, len(words)), strict=True):
            self._word_arcs[start].append((word, end, weight))
            weight = 0.0

    def _add_epsilon(self, source: int, target: int, weight: float) -> None:
        self._epsilon_graph.add_edge(source, target, weight=-weight)

    def _divide(self, source: int, target: int, step_count: int) -> list[tuple[int, int]]:
        """Return the states before and after each of `step_count` consecutive steps."""
        inner_states = [self._create_state() for _ in range(step_count - 1)]
        return list(pairwise([source, *inner_states, target]))

    def _create_state(self) -> int:
        state = next(self._states)
        if state > MAX_STATE_COUNT:
            raise AvflowError(
                f"{self._source_name}: the grammar expands to more than {MAX_STATE_COUNT:,} states"
            )
        return state
