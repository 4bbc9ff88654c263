from .builders import hmm as hmm
from .builders import markov_chain as markov_chain
from .builders import ngram as ngram
from .builders import pcfg as pcfg
from .builders import strings as strings
from .builders import weighted_automaton as weighted_automaton
