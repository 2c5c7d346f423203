project('consumer', 'c', 'cython', default_options: ['optimization=0'])

py = import('python').find_installation(pure: false)
include = run_command(
  py, '-P', '-c', 'import pcakernel_fast; print(pcakernel_fast.get_include())',
  check: true,
).stdout().strip()

py.extension_module(
  'consumer',
  'consumer.pyx',
  cython_args: ['-I', include],
  dependencies: dependency('openmp', required: false),
  install: true,
)
