cython = find_program('cython')

# Inlining is forced because constant arguments are how the loops are specialised. The vector
# code reads one buffer as floats, integers and vectors, hence no strict aliasing.
engine_args = [
  '-DCYTHON_INLINE=inline __attribute__((always_inline))',
  '-ffp-contract=fast', '-fno-math-errno', '-fno-strict-aliasing',
]
# GCC then interleaves independent vectors, which hides the latency of exp and sqrt.
engine_args += cc.get_supported_arguments('-fno-tree-slp-vectorize', '-fschedule-insns', '-fsched-pressure')
if cc.get_id() == 'clang'
  engine_args += '-Wno-unused-function'  # Cython's own inline helpers
endif
avx2_args = ['-mavx2', '-mfma', '-mbmi', '-mbmi2', '-mpopcnt']
vector_paths = {'baseline': []}
if host_machine.cpu_family() == 'x86_64'
  vector_paths += {
    'avx2': avx2_args,
    'avx512': avx2_args + ['-mavx512f', '-mavx512dq', '-mavx512bw', '-mavx512vl'],
  }
endif

# These are compiled once for each vector path, into a directory of its name.
vector_modules = {
  'kernels': 'kernels.pyx',
  'tree': 'tree/tree.pyx',
  'node_moments': 'tree/node_moments.pyx',
  'traversal': 'traversal/traversal.pyx',
  'sum_reduction': 'reductions/sum_reduction.pyx',
  'grid_reduction': 'reductions/grid_reduction.pyx',
  'moment_reduction': 'reductions/moment_reduction.pyx',
  'sparse_reduction': 'reductions/sparse_reduction.pyx',
  'neighbor_reduction': 'reductions/neighbor_reduction.pyx',
  'linear_algebra': 'linear_algebra/linear_algebra.pyx',
  'local_solver': 'local_solver/local_solver.pyx',
  'gauss_transform': 'gauss_transform/gauss_transform.pyx',
}
scalar_modules = {'memory': 'memory.pyx', 'parallel': 'parallel.pyx', 'thread_team': 'thread_team.pyx'}

directives = ','.join(
  'language_level=3', 'cdivision=True', 'wraparound=False', 'initializedcheck=False',
  'auto_pickle=False', 'cpow=True', 'freethreading_compatible=True',
  'boundscheck=' + (get_option('boundscheck') ? 'True' : 'False'),
)

# One copy of Cython's memoryview code serves all modules, which halves the build time.
utility_source = custom_target(
  output: 'cython_utilities.c',
  command: [cython, '-X', directives, '--generate-shared', '@OUTPUT@'],
)
py.extension_module(
  'cython_utilities',
  utility_source,
  limited_api: limited_api,
  install: true,
  subdir: 'pcakernel_fast/_engine',
)

foreach name, source : vector_modules + scalar_modules
  translation = custom_target(
    input: source,
    output: name + '.c',
    depfile: name + '.c.dep',
    command: [
      cython, '--depfile', '--fast-fail', '--module-name', 'pcakernel_fast._engine.' + name,
      '--shared', 'pcakernel_fast._engine.cython_utilities',
      '-I', meson.project_source_root(), '-X', directives, '@INPUT@', '-o', '@OUTPUT@',
    ],
  )
  foreach path, flags : name in vector_modules ? vector_paths : {'': []}
    py.extension_module(
      name,
      translation,
      c_args: engine_args + flags,
      include_directories: vector_headers,
      dependencies: [openmp, libm],
      limited_api: limited_api,
      install: true,
      build_subdir: path,
      subdir: 'pcakernel_fast/_engine' / path,
    )
  endforeach
endforeach

py.extension_module(
  'runtime',
  'runtime.pyx',
  include_directories: vector_headers,
  dependencies: openmp,
  limited_api: limited_api,
  install: true,
  subdir: 'pcakernel_fast/_engine',
)

py.install_sources(
  '__init__.py', 'environment.py', 'thread_limit.py', 'matrices.py', 'threads.py', 'runtime.pyi',
  subdir: 'pcakernel_fast/_engine',
)
foreach name, source : vector_modules + scalar_modules
  py.install_sources(name + '.pyi', subdir: 'pcakernel_fast/_engine')
endforeach
