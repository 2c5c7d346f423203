# The vector primitives of src_c. Cython is told that a vector is a scalar, so it allows arithmetic.

from libc.stdint cimport int64_t, uint8_t, uint64_t


cdef extern from "vector.h" nogil:
    ctypedef double vec
    ctypedef float fvec
    enum:
        LANES
        FLANES
    vec vload(const void* source)
    fvec fload(const void* source)
    void vstore(void* target, vec v)
    void fstore(void* target, fvec v)
    vec vsplat(double x)
    fvec fsplat(float x)
    vec vabs(vec v)
    fvec fmagnitude(fvec v)
    fvec fnarrow(vec low, vec high)
    vec vwhere_le(vec a, vec b, vec value)
    vec vchoose(unsigned bits, vec yes, vec no)
    vec vchoose_label(const int64_t* labels, int64_t label, vec yes, vec no)
    vec vcount_from(int64_t first)
    vec vfma(vec a, vec b, vec c)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    unsigned vlt(vec a, vec b)
    unsigned vle(vec a, vec b)
    unsigned veq(vec a, vec b)
    unsigned flt(fvec a, fvec b)
    unsigned feq(fvec a, fvec b)
    double vtotal(vec v)
    double vleast(vec v)
    double vgreatest(vec v)
    float ftotal(fvec v)
    uint64_t bit_plane(const uint8_t* flags, int plane)
    int lowest_bit(uint64_t bits)
    int count_bits(uint64_t bits)
    void prefetch "__builtin_prefetch"(const void* address)
    void prefetch_to_write "__builtin_prefetch"(const void* address, int one)

cdef extern from "vector_math.h" nogil:
    vec vsqrt(vec x)
    vec vexp2(vec x)
    vec vexp2_coarse(vec x)
    vec vround_index(vec x, vec* index)
    vec vlookup(const double* table, int size, vec index)

cdef extern from "vector_pack.h" nogil:
    enum:
        FEW
    void prepare_packing()
    void vpack(void* target, vec v, unsigned bits)
    void fpack(void* target, fvec v, unsigned bits)
    void split_around_double(const double* values, int64_t count, double pivot, double* below,
                             double* above, int64_t* counts)
    void split_around_float(const float* values, int64_t count, float pivot, float* below,
                            float* above, int64_t* counts)
    double rank_few_double(const double* values, int count, int rank, int64_t* smaller)
    float rank_few_float(const float* values, int count, int rank, int64_t* smaller)
