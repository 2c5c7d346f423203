# Local fits from lists of neighbours.
#
# Lists let one neighbour search serve many radii, let labels be summed without a column for each
# class, and allow a second pass over the neighbours once the system is solved.

cdef struct ListsJob:
    Partition partition
    Py_ssize_t dim
    int degree
    const double* points
    const double* periods  # NULL, or one for each axis: 0 for none
    const double* weights
    const double* noise_scales  # multiply each row's weight in a variance factor
    const double* values
    const Py_ssize_t* labels
    const double* queries
    const double* radii
    Py_ssize_t radius_count
    const Py_ssize_t* starts
    const Py_ssize_t* indices
    const double* entries  # ascending distances, or kernel values if `kernel` is NULL
    const Profile* kernel


cdef inline void add_moment_block(
    double* second, const double* features, const double* weights, Py_ssize_t count,
    Py_ssize_t width, Py_ssize_t top, Py_ssize_t left, int vector_count,
) noexcept nogil:
    # MOMENT_BLOCK rows of the second moments from `top`, and `vector_count` vectors from `left`.
    cdef vec sums[MOMENT_BLOCK][2]
    cdef vec weighted[2]
    cdef Py_ssize_t j, r, s
    second += top * width + left
    for r in range(MOMENT_BLOCK):
        for s in range(vector_count):
            sums[r][s] = vload(second + r * width + s * LANES)
    for j in range(count):
        for s in range(vector_count):
            weighted[s] = vsplat(weights[j]) * vload(features + j * width + left + s * LANES)
        for r in range(MOMENT_BLOCK):
            for s in range(vector_count):
                sums[r][s] += vsplat(features[j * width + top + r]) * weighted[s]
    for r in range(MOMENT_BLOCK):
        for s in range(vector_count):
            vstore(second + r * width + s * LANES, sums[r][s])


cdef void add_second_moments(LocalSystem* system, const double* weights,
                             Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t width = system.width, top, left, end
    for top from 0 <= top < width by MOMENT_BLOCK:
        left, end = 0, min(top + MOMENT_BLOCK, system.size)
        # Only the widest vectors come with enough registers for two at a time.
        while LANES == 8 and left + LANES < end:
            add_moment_block(system.second, system.features, weights, count, width, top, left, 2)
            left += 2 * LANES
        while left < end:
            add_moment_block(system.second, system.features, weights, count, width, top, left, 1)
            left += LANES


cdef inline void add_first_moments(
    double* weight_sum, double* moments, Py_ssize_t width, const double* features,
    const double* weights, Py_ssize_t count,
) noexcept nogil:
    cdef Py_ssize_t left, j
    cdef double total = 0
    cdef vec even, odd
    for j in range(count):
        total += weights[j]
    weight_sum[0] += total
    for left from 0 <= left < width by LANES:
        even, odd = vload(moments + left), vsplat(0)
        for j from 0 <= j < count - 1 by 2:
            even += vsplat(weights[j]) * vload(features + j * width + left)
            odd += vsplat(weights[j + 1]) * vload(features + (j + 1) * width + left)
        if count % 2:
            even += vsplat(weights[count - 1]) * vload(features + (count - 1) * width + left)
        vstore(moments + left, even + odd if count > 1 else even)


cdef inline Py_ssize_t open_slot(LocalSystem* system, Py_ssize_t output) noexcept nogil:
    cdef Py_ssize_t slot = system.slot_count
    system.outputs[slot], system.target_sums[slot] = output, 0
    memset(system.cross + slot * system.width, 0, system.width * sizeof(double))
    system.slot_count += 1
    return slot


cdef void add_targets(LocalSystem* system, const ListsJob* job, const Py_ssize_t* indices,
                      const double* weights, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t width = system.width, slot, label, j
    cdef double products[GATHER_COUNT]
    if job.labels == NULL:
        for slot in range(system.slot_count):
            for j in range(count):
                products[j] = weights[j] * job.values[indices[j] * system.slot_count + slot]
            add_first_moments(system.target_sums + slot, system.cross + slot * width, width,
                              system.features, products, count)
        return
    for j in range(count):
        label = job.labels[indices[j]]
        slot = system.slots[label]
        # An entry from an earlier neighbourhood fails this test, so none is ever cleared.
        if slot >= system.slot_count or system.outputs[slot] != label:
            slot = system.slots[label] = open_slot(system, label)
        add_first_moments(system.target_sums + slot, system.cross + slot * width, width,
                          system.features + j * width, weights + j, 1)


cdef inline void write_offset(double* offset, const double* point, const double* origin,
                              double inverse, Py_ssize_t dim) noexcept nogil:
    cdef Py_ssize_t i, start
    if dim < LANES:
        for i in range(LANES - 1):
            if i < dim:
                offset[i] = (point[i] - origin[i]) * inverse
        return
    for i from 0 <= i < dim by LANES:
        start = min(i, dim - LANES)  # The last vector overlaps the one before it.
        vstore(offset + start, (vload(point + start) - vload(origin + start)) * vsplat(inverse))


cdef void gather_features(const LocalSystem* system, const ListsJob* job, Py_ssize_t query,
                          double radius, const Py_ssize_t* indices,
                          Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t dim = system.dim, width = system.width, i, j, p
    cdef const double* origin = job.queries + query * dim
    cdef const double* points = job.points
    cdef double* features = system.features
    cdef double* products
    cdef double inverse = 1 / radius, period, factor
    for j in range(count):
        write_offset(features + j * width, points + indices[j] * dim, origin, inverse, dim)
    for i in range(dim if job.periods else 0):
        period = job.periods[i] * inverse
        for j in range(count if period else 0):
            features[j * width + i] -= period * rint(features[j * width + i] / period)
    for j in range(count if job.degree == 2 else 0):
        products = features + dim
        for i in range(dim):
            factor = M_SQRT2 * features[i]
            for p in range(i):
                products[p] = factor * features[p]
            products[i] = features[i] * features[i]
            products += i + 1
        features += width


cdef void gather_weights(const ListsJob* job, Py_ssize_t start, Py_ssize_t count, double radius,
                         bint slope, double* weights) noexcept nogil:
    """Store w K(v), or -w K'(v) / v, for the entries from `start`."""
    cdef const double* entries = job.entries + start
    cdef Py_ssize_t j
    if job.kernel:
        for j in range(count):
            weights[j] = (entries[j] / radius) * (entries[j] / radius)
        for j in range(count, GATHER_COUNT):
            weights[j] = 1
        evaluate_kernel(job.kernel, weights, count, slope)
        entries = weights
    for j in range(count):
        weights[j] = entries[j] * job.weights[job.indices[start + j]]


cdef Py_ssize_t find_list_end(const ListsJob* job, Py_ssize_t query, double radius) noexcept nogil:
    cdef Py_ssize_t low = job.starts[query], high = job.starts[query + 1], middle
    while job.kernel != NULL and low < high:
        middle = (low + high) // 2
        if job.entries[middle] <= radius:
            low = middle + 1
        else:
            high = middle
    return high


cdef void accumulate_list(LocalSystem* system, const ListsJob* job, Py_ssize_t query,
                          double radius) noexcept nogil:
    cdef Py_ssize_t start = job.starts[query], stop = find_list_end(job, query, radius), count, j
    cdef double weights[GATHER_COUNT]
    system.total, system.slot_count = 0, 0
    memset(system.first, 0, system.width * (1 + system.width) * sizeof(double))
    for j in range(0 if job.labels else job.partition.report.output_count):
        open_slot(system, j)
    while start < stop and not atomic_read(&job.partition.abandoned):
        count = min(<Py_ssize_t>GATHER_COUNT, stop - start)
        gather_weights(job, start, count, radius, False, weights)
        gather_features(system, job, query, radius, job.indices + start, count)
        add_first_moments(&system.total, system.first, system.width, system.features, weights,
                          count)
        add_second_moments(system, weights, count)
        add_targets(system, job, job.indices + start, weights, count)
        start += count


cdef inline double dot_padded(const double* a, const double* b, Py_ssize_t width) noexcept nogil:
    cdef vec total = vsplat(0)
    cdef Py_ssize_t i
    for i from 0 <= i < width by LANES:
        total += vload(a + i) * vload(b + i)
    return vtotal(total)


cdef double extract_coefficients(const LocalSystem* system) noexcept nogil:
    """Store c[1:] in the first row of `coefficients`, and return c[0]."""
    cdef Py_ssize_t j
    for j in range(system.size):
        system.coefficients[j] = -system.solution[j * LANES] / system.total
    return system.solution[system.size * LANES] / system.total


cdef double compute_variance_factor(LocalSystem* system, const ListsJob* job, Py_ssize_t query,
                                    double radius) noexcept nogil:
    cdef Py_ssize_t start = job.starts[query], stop = find_list_end(job, query, radius), count, j
    cdef double intercept = extract_coefficients(system), total = 0, weight
    cdef double weights[GATHER_COUNT]
    while start < stop:
        count = min(<Py_ssize_t>GATHER_COUNT, stop - start)
        gather_weights(job, start, count, radius, False, weights)
        gather_features(system, job, query, radius, job.indices + start, count)
        for j in range(count):
            weight = weights[j] * job.noise_scales[job.indices[start + j]] * (
                intercept
                + dot_padded(system.coefficients, system.features + j * system.width, system.width))
            total += weight * weight
        start += count
    return total


cdef double combine_outputs(LocalSystem* system, const Report* report, Py_ssize_t query,
                            double* slopes) noexcept nogil:
    """Fit the outputs' sum weighted by their errors, which replace `estimates`.

    Store its slopes, and return its intercept.
    """
    cdef double error, target_sum = 0
    cdef Py_ssize_t slot, j
    memset(slopes, 0, 8 * system.width)
    for slot in range(system.slot_count):
        error = system.estimates[slot * LANES]
        if report.has_labels:
            error -= system.outputs[slot] == report.true_labels[query]
        else:
            error -= report.true_values[query * report.output_count + slot]
            error *= report.loss_factors[slot] * report.loss_factors[slot]
        system.estimates[slot * LANES] = error
        target_sum += error * system.target_sums[slot]
        for j in range(system.size):
            slopes[j] += error * system.cross[slot * system.width + j]
    solve_slopes(system, target_sum, slopes)
    return (target_sum - dot_padded(slopes, system.first, system.width)) / system.total


cdef inline double combine_targets(const LocalSystem* system, const ListsJob* job,
                                   Py_ssize_t row) noexcept nogil:
    cdef double total = 0
    cdef Py_ssize_t slot
    if job.labels:
        return system.estimates[system.slots[job.labels[row]] * LANES]
    for slot in range(system.slot_count):
        total += system.estimates[slot * LANES] * job.values[row * system.slot_count + slot]
    return total


cdef void report_metric_gradient(LocalSystem* system, const ListsJob* job, Py_ssize_t query,
                                 double radius) noexcept nogil:
    """For degree 1. It overwrites the system's second moments."""
    cdef const Report* report = job.partition.report
    cdef Py_ssize_t start = job.starts[query], stop = find_list_end(job, query, radius), count
    cdef Py_ssize_t dim = system.dim, width = system.width, i, j
    cdef double* gradient = report.metric_gradients + query * dim * dim
    cdef double* slopes = system.coefficients + width
    cdef double fitted_value = combine_outputs(system, report, query, slopes)
    cdef double intercept = extract_coefficients(system), moment_trace = 0, gradient_trace = 0
    cdef double weights[GATHER_COUNT]
    cdef const double* features
    if not system.is_regular:
        return
    for i in range(dim):
        moment_trace += system.second[i * width + i]
        for j in range(i + 1):
            gradient[i * dim + j] = system.second[i * width + j]
            # The ridge penalises slopes in the changed coordinates.
            system.second[i * width + j] = system.shift * (
                system.coefficients[i] * slopes[j] + system.coefficients[j] * slopes[i])
    while start < stop:
        count = min(<Py_ssize_t>GATHER_COUNT, stop - start)
        gather_weights(job, start, count, radius, True, weights)
        gather_features(system, job, query, radius, job.indices + start, count)
        for j in range(count):
            # An estimate's derivative by a row's weight is c'[1, z] times its local residual.
            features = system.features + j * width
            weights[j] *= (intercept + dot_padded(system.coefficients, features, width)) * (
                fitted_value + dot_padded(slopes, features, width)
                - combine_targets(system, job, job.indices[start + j]))
        add_second_moments(system, weights, count)
        start += count
    for i in range(dim):
        gradient_trace += system.second[i * width + i]
    # The radius follows the root mean squared distance, so a uniform scaling changes nothing.
    for i in range(dim):
        for j in range(i + 1):
            gradient[i * dim + j] = gradient[j * dim + i] = (
                system.second[i * width + j]
                - gradient[i * dim + j] * (gradient_trace / moment_trace))


cdef void run_lists_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef const ListsJob* job = <const ListsJob*>context
    cdef const Report* report = job.partition.report
    cdef Py_ssize_t start = item * job.partition.task_size, query, fit_index
    cdef LocalSystem system = create_system(scratch, job.dim, job.degree, report.output_count)
    for query in range(start, min(start + job.partition.task_size, job.partition.query_count)):
        for fit_index in range(query * job.radius_count, (query + 1) * job.radius_count):
            accumulate_list(&system, job, query, job.radii[fit_index])
            report_fit(&system, report, query, fit_index)
        if not system.total > 0 or atomic_read(&job.partition.abandoned):
            continue
        if report.variance_factors:
            report.variance_factors[query] = compute_variance_factor(
                &system, job, query, job.radii[query])
        if report.metric_gradients:
            report_metric_gradient(&system, job, query, job.radii[query])


def fit_lists(
    LocalReport report not None, const double[:, ::1] points, periods, const double[::1] weights,
    const double[::1] noise_scales, targets, const double[:, ::1] queries,
    const double[:, ::1] radii, const Py_ssize_t[::1] starts, const Py_ssize_t[::1] indices,
    entries, kernel, int degree, int n_threads,
):
    """Fill `report` from neighbour lists laid out as the rows of a CSR matrix.

    With a compact `kernel`, `entries` are ascending distances and a query may have many radii; a
    negative one skips the fit. With None, they are kernel values. `targets` holds labels (n,) or
    values (n, outputs).
    """
    cdef const Py_ssize_t[::1] labels
    cdef KernelProfile profile
    cdef ListsJob job = ListsJob(
        partition=Partition(&report.report, queries.shape[0], 1, 0), dim=points.shape[1],
        degree=degree, points=&points[0, 0], periods=get_address(periods), weights=&weights[0],
        noise_scales=&noise_scales[0], values=NULL, labels=NULL, queries=&queries[0, 0],
        radii=&radii[0, 0], radius_count=radii.shape[1], starts=&starts[0],
        indices=NULL, entries=get_address(entries), kernel=NULL,
    )
    if indices.shape[0]:
        job.indices = &indices[0]
    if report.report.has_labels:
        labels = targets
        job.labels = &labels[0]
    else:
        job.values = get_address(targets)
    if kernel is not None:
        profile = KernelProfile(kernel.name, kernel.table)
        job.kernel = &profile.profile
    cdef Py_ssize_t size = count_features(job.dim, degree)
    cdef double mean_length = indices.shape[0] / <double>queries.shape[0]
    run_fits(run_lists_task, &job.partition, size, mean_length * (50 + size * size / 2.0),
             job.radius_count, n_threads)
