project(
  'pcakernel-fast',
  'c', 'cython',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.10',
  default_options: ['buildtype=release', 'c_std=gnu11'],
)

py = import('python').find_installation(pure: false)

cc = meson.get_compiler('c')
if cc.get_id() == 'msvc'
  error('The vector code needs the extensions of GCC or Clang: install LLVM and set CC=clang')
endif
libm = cc.find_library('m', required: false)
# On these systems, a second OpenMP runtime beside scikit-learn's can crash the process.
openmp_option = get_option('openmp').disable_auto_if(host_machine.system() in ['darwin', 'windows'])
openmp = dependency('openmp', language: 'c', required: openmp_option)
limited_api = get_option('abi3') ? '3.15' : ''
vector_headers = include_directories('src_c')

subdir('pcakernel_fast/_engine')

py.extension_module(
  'capi',
  'pcakernel_fast/capi.pyx',
  cython_args: ['--module-name', 'pcakernel_fast.capi'],
  limited_api: limited_api,
  install: true,
  subdir: 'pcakernel_fast',
)

# The engine installs its own files, to leave its Cython sources out.
list_packages = 'import glob; print(*glob.glob("**/", root_dir="pcakernel_fast", recursive=True))'
excluded = ['_engine', '__pycache__']
foreach directory : run_command(py, '-c', list_packages, check: true).stdout().split()
  excluded += directory / '__pycache__'
endforeach
install_subdir(
  'pcakernel_fast',
  install_dir: py.get_install_dir(),
  install_tag: 'python-runtime',
  exclude_directories: excluded,
  exclude_files: ['capi.pyx'],
)
