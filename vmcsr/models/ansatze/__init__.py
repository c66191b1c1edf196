"""The ansätze of a job file, a file each. `base.py` says what one gives. Importing them does not import JAX."""

from vmcsr.lazy import Table

# By the value of the job key ansatz.kind. The key ansatz.python chooses `own.OwnAnsatz` instead.
ANSATZE = Table(
    auto="vmcsr.models.ansatze.auto:AutoAnsatz",
    rbm="vmcsr.models.ansatze.rbm:RBMAnsatz",
    tied_rbm="vmcsr.models.ansatze.tied_rbm:TiedRBMAnsatz",
    jastrow="vmcsr.models.ansatze.jastrow:JastrowAnsatz",
    mlp="vmcsr.models.ansatze.mlp:MLPAnsatz",
    graph="vmcsr.models.ansatze.graph:GraphAnsatz",
    cnn="vmcsr.models.ansatze.cnn:CNNAnsatz",
    gcnn="vmcsr.models.ansatze.gcnn:GCNNAnsatz",
    vit="vmcsr.models.ansatze.vit:ViTAnsatz",
    rnn="vmcsr.models.ansatze.rnn:RNNAnsatz",
    plaquette="vmcsr.models.ansatze.plaquette:PlaquetteAnsatz",
    pair="vmcsr.models.ansatze.pair:PairAnsatz",
    backflow="vmcsr.models.ansatze.backflow:BackflowAnsatz",
    bond_backflow="vmcsr.models.ansatze.bond_backflow:BondBackflowAnsatz",
    local_backflow="vmcsr.models.ansatze.local_backflow:LocalBackflowAnsatz",
    table="vmcsr.models.ansatze.table:TableAnsatz",
)
