# The vector routines of a network's passes over one tile of rows.
# Fetch the table once:  cdef const Passes* passes = <Passes*> vector_table("nn.passes_vector")
#
# A tile holds each unit's values for its rows side by side, `stride` doubles a unit, where `stride`
# is the number of rows rounded up to a multiple of `lanes`.

cdef enum:
    TILE_ROWS = 32

cdef enum:  # the first two in the order of fastmc.nn.layers.ACTIVATIONS
    TANH, RELU, LINEAR

# A layer's parameters are its weights (n_sums, n_in) and then its biases (n_sums). A gated layer has
# n_in = n_out and n_sums = 2 n_out: first the transform H, then the gate T. Otherwise n_sums = n_out.
ctypedef struct Layer:
    Py_ssize_t n_in, n_out, n_sums
    Py_ssize_t first_parameter
    bint gated
    int activation
    Py_ssize_t inputs, units, outputs  # where its tiles are in the scratch; `units` holds H and T

ctypedef struct Passes:
    Py_ssize_t lanes

    # Fills the layer's units and outputs from its inputs.
    void (*forward)(const Layer* layer, const double* parameters, double* tiles, Py_ssize_t stride) noexcept nogil

    # `delta` comes as the slopes in the outputs, zero in padded rows, and leaves as those in the inputs
    # if `propagate`. grad and squares, either of which may be NULL, get the sums over rows of the
    # gradients and of their squares; they are added to if `accumulate`. The layer's units are
    # overwritten. work: TILE_ROWS * (n_in + lanes) doubles.
    void (*backward)(const Layer* layer, const double* parameters, double* tiles, Py_ssize_t stride, double* delta,
                     bint propagate, double* grad, double* squares, bint accumulate, double* work) noexcept nogil

    # Turns logits into probabilities, and writes each row's log of the sum of their exponentials.
    void (*softmax)(Py_ssize_t n_classes, Py_ssize_t stride, double* logits, double* log_totals) noexcept nogil
