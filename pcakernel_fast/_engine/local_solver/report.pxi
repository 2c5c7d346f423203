# From a solved system to the requested results. A neighbourhood without weight gives NaN.

cdef enum:
    # A classifier's Brier score is taken of its probabilities to the powers 1, 2, 4 and 8, each
    # normalised, since calibration will later choose a power.
    POWER_COUNT = 4

CLASS_LOSS_COUNT = POWER_COUNT


cdef struct Report:
    const double* ridges
    Py_ssize_t ridge_count
    Py_ssize_t output_count
    bint has_labels
    # By output. A loss clips responses to [lower, upper], and multiplies their errors, or the
    # probabilities of classes, by `loss_factors`.
    const double* lower
    const double* upper
    const double* loss_factors
    const double* true_values
    const Py_ssize_t* true_labels
    # Results that were not requested are NULL: see LocalReport.
    double* losses
    double* estimates
    double* coefficients
    double* slopes
    double* variance_factors
    double* metric_gradients


cdef double* get_address(array) except? NULL:
    if array is None or array.size == 0:
        return NULL
    cdef const double[::1] flat = array.reshape(-1)
    return <double*>&flat[0]


@cython.final
cdef class LocalReport:
    """The ridges to fit, and the C-ordered arrays that receive the results.

    `loss_terms` has the rows lower, upper and loss_factors. `truth` holds the queries' own targets.
    `results` maps names to zeroed arrays. All but the first are for one radius and one ridge.

    losses (m, radii, ridges, L)    Needs `truth`. L is CLASS_LOSS_COUNT for labels, and else 1.
    estimates (m, outputs)          Not clipped. Probabilities add up to 1.
    coefficients (m, 1 + features)  c, such that a row has the weight w K c'[1, z] in the estimate.
    slopes (m, outputs, D)          The coefficients of u.
    variance_factors (m,)           Lists only: the sum of the rows' squared weights.
    metric_gradients (m, D, D)      Lists of distances only, with `truth`: the derivative of half
                                    the squared error by a symmetric E in u -> (I + E) u.
    """

    cdef Report report
    cdef object owners

    def __init__(self, const double[::1] ridges, const double[:, ::1] loss_terms, bint has_labels,
                 truth, dict results):
        cdef Report* report = &self.report
        cdef const Py_ssize_t[::1] labels
        self.owners = (ridges, loss_terms, truth, results)
        report.ridges, report.ridge_count = &ridges[0], ridges.shape[0]
        report.output_count, report.has_labels = loss_terms.shape[1], has_labels
        report.lower, report.upper = &loss_terms[0, 0], &loss_terms[1, 0]
        report.loss_factors = &loss_terms[2, 0]
        if has_labels and truth is not None:
            labels = truth
            report.true_labels = &labels[0]
        else:
            report.true_values = get_address(truth)
        report.losses = get_address(results.get("losses"))
        report.estimates = get_address(results.get("estimates"))
        report.coefficients = get_address(results.get("coefficients"))
        report.slopes = get_address(results.get("slopes"))
        report.variance_factors = get_address(results.get("variance_factors"))
        report.metric_gradients = get_address(results.get("metric_gradients"))


cdef void normalize_estimates(LocalSystem* system, vec total) noexcept nogil:
    cdef Py_ssize_t slot
    cdef vec inverse = vsplat(1) / total
    for slot in range(system.slot_count):
        vstore(system.estimates + slot * LANES, vload(system.estimates + slot * LANES) * inverse)


cdef void estimate_probabilities(LocalSystem* system, const double* factors) noexcept nogil:
    """Fill `estimates` with probabilities that add up to 1. `factors` may be NULL."""
    cdef Py_ssize_t slot
    cdef vec value, total = vsplat(0.0)
    for slot in range(system.slot_count):
        value = vmax(compute_estimate(system, slot), vsplat(0.0))
        if factors:
            value *= vsplat(factors[system.outputs[slot]])
        total += value
        vstore(system.estimates + slot * LANES, value)
    normalize_estimates(system, total)


cdef vec compute_squared_error(const LocalSystem* system, const Report* report,
                               Py_ssize_t query) noexcept nogil:
    cdef const double* truth = report.true_values + query * report.output_count
    cdef Py_ssize_t slot
    cdef vec error, loss = vsplat(0)
    for slot in range(system.slot_count):
        error = vmax(compute_estimate(system, slot), vsplat(report.lower[slot]))
        error = vmin(error, vsplat(report.upper[slot])) - vsplat(truth[slot])
        error *= vsplat(report.loss_factors[slot])
        loss += error * error
    return loss


cdef vec compute_brier_score(const LocalSystem* system, Py_ssize_t label) noexcept nogil:
    cdef Py_ssize_t slot
    cdef vec error, loss = vsplat(0)
    cdef bint has_slot = False
    for slot in range(system.slot_count):
        error = vload(system.estimates + slot * LANES)
        if system.outputs[slot] == label:
            error, has_slot = error - vsplat(1), True
        loss += error * error
    return loss if has_slot else loss + vsplat(1)


cdef void square_probabilities(LocalSystem* system) noexcept nogil:
    cdef vec value, total = vsplat(0)
    cdef Py_ssize_t slot
    for slot in range(system.slot_count):
        value = vload(system.estimates + slot * LANES)
        vstore(system.estimates + slot * LANES, value * value)
        total += value * value
    normalize_estimates(system, total)


cdef void report_losses(LocalSystem* system, const Report* report, Py_ssize_t query,
                        Py_ssize_t fit_index) noexcept nogil:
    cdef Py_ssize_t loss_count = POWER_COUNT if report.has_labels else 1, start, count, lane, power
    cdef double* losses = report.losses + fit_index * report.ridge_count * loss_count
    cdef double lanes[LANES]
    for start from 0 <= start < report.ridge_count by LANES:
        count = min(<Py_ssize_t>LANES, report.ridge_count - start)
        if system.total > 0:
            solve_system(system, report.ridges + start, count)
        for power in range(loss_count):
            if not system.total > 0:
                vstore(lanes, vsplat(NAN))
            elif not report.has_labels:
                vstore(lanes, compute_squared_error(system, report, query))
            else:
                if power:
                    square_probabilities(system)
                else:
                    estimate_probabilities(system, report.loss_factors)
                vstore(lanes, compute_brier_score(system, report.true_labels[query]))
            for lane in range(count):
                losses[(start + lane) * loss_count + power] = lanes[lane]


cdef void report_slopes(const LocalSystem* system, double* slopes) noexcept nogil:
    cdef Py_ssize_t slot, j
    for slot in range(system.slot_count):
        for j in range(system.size):
            system.coefficients[j] = system.cross[slot * system.width + j]
        solve_slopes(system, system.target_sums[slot], system.coefficients)
        for j in range(system.dim):
            slopes[system.outputs[slot] * system.dim + j] = system.coefficients[j]


cdef void report_estimates(LocalSystem* system, const Report* report,
                           Py_ssize_t query) noexcept nogil:
    cdef double* estimates = report.estimates + query * report.output_count
    cdef double* coefficients
    cdef Py_ssize_t j
    if not system.total > 0:
        for j in range(report.output_count):
            estimates[j] = NAN
        return
    solve_system(system, report.ridges, 1)
    if report.has_labels:
        estimate_probabilities(system, NULL)
    for j in range(system.slot_count):
        if not report.has_labels:
            vstore(system.estimates + j * LANES, compute_estimate(system, j))
        estimates[system.outputs[j]] = system.estimates[j * LANES]
    if report.coefficients:
        coefficients = report.coefficients + query * (1 + system.size)
        coefficients[0] = system.solution[system.size * LANES] / system.total
        for j in range(system.size):
            coefficients[1 + j] = -system.solution[j * LANES] / system.total
    if report.slopes:
        report_slopes(system, report.slopes + query * report.output_count * system.dim)


cdef inline void report_fit(LocalSystem* system, const Report* report, Py_ssize_t query,
                            Py_ssize_t fit_index) noexcept nogil:
    if report.losses:
        report_losses(system, report, query, fit_index)
    if report.estimates:
        report_estimates(system, report, query)


# The first member of each job.
cdef struct Partition:
    const Report* report
    Py_ssize_t query_count
    Py_ssize_t task_size
    int64_t abandoned


cdef int run_fits(Task task, Partition* job, Py_ssize_t size, double accumulation_work,
                  Py_ssize_t fits_per_query, int n_threads) except -1:
    cdef double solve_count = ceil_div(job.report.ridge_count, LANES)
    cdef double work = fits_per_query * (
        accumulation_work + solve_count * (400 + size * (200 + 1.5 * size * size)))
    job.task_size = 1 + <Py_ssize_t>(TASK_WORK / work)
    # `work` is an average, and one query's list may hold nearly all of it.
    return run_parallel(
        task, job, ceil_div(job.query_count, job.task_size), n_threads,
        count_system_bytes(size, job.report.output_count),
        &job.abandoned if work * job.query_count > MAX_UNINTERRUPTIBLE_WORK else NULL)
