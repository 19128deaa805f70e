"""LLVM's optimiser and its targets."""

import threading
from typing import Any

import llvmlite.binding as llvm

lock = threading.Lock()  # LLVM's context is shared


def machine(triple: str = "", cpu: str = "", features: str = "") -> Any:
    """By default, this one."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    target = llvm.Target.from_triple(triple or llvm.get_process_triple())
    features = features if cpu else llvm.get_host_cpu_features().flatten()
    return target.create_target_machine(cpu or llvm.get_host_cpu_name(), features, opt=2, jit=True)


def optimised(text: str, target: Any, vectorise: bool = False, library: bytes = b"") -> Any:
    """No loop is unrolled, so that where a run pauses cannot decide which multiplies and adds fuse."""
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    if library:
        _link(module, llvm.parse_bitcode(library))
    options = llvm.create_pipeline_tuning_options(speed_level=2 if vectorise else 1)
    options.loop_unrolling, options.loop_vectorization, options.slp_vectorization = False, vectorise, vectorise
    passes = llvm.create_pass_builder(target, options)
    passes.getModulePassManager().run(module, passes)
    return module


def _link(module: Any, library: Any) -> None:
    """Only the functions that `module` calls are taken."""
    library.triple, library.data_layout = module.triple, module.data_layout
    defined = [function for function in library.functions if not function.is_declaration]
    for function in defined:
        function.linkage = "linkonce_odr"
    module.link_in(library)
