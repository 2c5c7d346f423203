# Local constant and linear fits from moments that the tree summed.

cdef struct MomentsJob:
    Partition partition
    const double* moments
    Py_ssize_t dim


cdef void run_moments_task(void* context, Py_ssize_t item, void* scratch) noexcept nogil:
    cdef const MomentsJob* job = <const MomentsJob*>context
    cdef const Partition* partition = &job.partition
    cdef Py_ssize_t dim = job.dim, output_count = partition.report.output_count
    cdef Py_ssize_t column_count = 1 + dim + output_count
    cdef Py_ssize_t start = item * partition.task_size, query, i, j
    cdef const double* row
    cdef LocalSystem system = create_system(scratch, dim, 1, output_count)
    system.slot_count = output_count
    for j in range(output_count):
        system.outputs[j] = j
    for query in range(start, min(start + partition.task_size, partition.query_count)):
        row = job.moments + query * (1 + dim) * column_count
        system.total = row[0]
        for j in range(output_count):
            system.target_sums[j] = row[1 + dim + j]
        for i in range(dim):
            row += column_count
            system.first[i] = row[0]
            for j in range(i + 1):
                system.second[i * system.width + j] = row[1 + j]
            for j in range(output_count):
                system.cross[j * system.width + i] = row[1 + dim + j]
        report_fit(&system, partition.report, query, query)


def fit_moments(LocalReport report not None, const double[:, :, ::1] moments, int n_threads):
    """Fill `report` from moments of shape (queries, 1 + D, 1 + D + outputs). D may be 0."""
    cdef MomentsJob job = MomentsJob(
        Partition(&report.report, moments.shape[0], 1, 0), &moments[0, 0, 0], moments.shape[1] - 1)
    run_fits(run_moments_task, &job.partition, job.dim, 16 * moments.shape[1] * moments.shape[2], 1,
             n_threads)
