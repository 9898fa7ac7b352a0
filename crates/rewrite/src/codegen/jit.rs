//! JIT-compiles IR functions with Cranelift.

use std::sync::OnceLock;

use cranelift_codegen::Context;
use cranelift_codegen::ir::UserExternalName;
use cranelift_codegen::isa::OwnedTargetIsa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_frontend::{FunctionBuilder, FunctionBuilderContext};
use cranelift_jit::{BranchProtection, JITBuilder, JITMemoryKind, JITMemoryProvider, JITModule, SystemMemoryProvider};
use cranelift_module::{Module, ModuleResult};
use tickwright_core::diagnostic::{Error, Result};

use super::ir::Function;
use super::lowering::{lower_function, make_signature};

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

pub(super) fn make_jit_error(cause: impl std::fmt::Display) -> Error {
    Error::limit(format!("cannot generate native code: {cause}"))
}

fn get_target_isa() -> Result<&'static OwnedTargetIsa> {
    static TARGET_ISA: OnceLock<Result<OwnedTargetIsa>> = OnceLock::new();
    let describe = || {
        let mut flags = settings::builder();
        for (name, value) in [
            ("opt_level", "none"),
            ("enable_verifier", if cfg!(debug_assertions) { "true" } else { "false" }),
            ("unwind_info", "false"),
            // A frame larger than the guard page must not skip it.
            ("enable_probestack", "true"),
            ("probestack_strategy", "inline"),
            // Tail calls need it.
            ("preserve_frame_pointers", "true"),
            // The JIT module needs these two.
            ("use_colocated_libcalls", "false"),
            ("is_pic", "false"),
        ] {
            flags.set(name, value).map_err(make_jit_error)?;
        }
        cranelift_native::builder().map_err(make_jit_error)?.finish(settings::Flags::new(flags)).map_err(make_jit_error)
    };
    TARGET_ISA.get_or_init(describe).as_ref().map_err(Error::clone)
}

/// Each function gets separate pages. Its start offset is staggered, as page-aligned functions would conflict in the
/// same few sets of the instruction cache.
struct StaggeredMemoryProvider {
    pages: SystemMemoryProvider,
    offset: usize,
}

impl JITMemoryProvider for StaggeredMemoryProvider {
    fn allocate(&mut self, size: usize, align: u64, kind: JITMemoryKind) -> std::io::Result<*mut u8> {
        let offset = self.offset.next_multiple_of(CACHE_LINE.max(align as usize)) % PAGE;
        self.offset = offset + size;
        Ok(self.pages.allocate(offset + size, align, kind)?.wrapping_add(offset))
    }

    unsafe fn free_memory(&mut self) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.pages.free_memory() }
    }

    fn finalize(&mut self, protection: BranchProtection) -> ModuleResult<()> {
        self.pages.finalize(protection)
    }
}

pub(crate) struct JitCompiler {
    module: JITModule,
    context: Context,
    builder: FunctionBuilderContext,
}

impl JitCompiler {
    pub(crate) fn new() -> Result<JitCompiler> {
        let mut builder = JITBuilder::with_isa(get_target_isa()?.clone(), cranelift_module::default_libcall_names());
        builder.memory_provider(Box::new(StaggeredMemoryProvider { pages: SystemMemoryProvider::new(), offset: 0 }));
        Ok(JitCompiler {
            module: JITModule::new(builder),
            context: Context::new(),
            builder: FunctionBuilderContext::new(),
        })
    }

    /// Returns the address of the native code of `function`.
    pub(crate) fn compile_function(&mut self, function: &Function, refill_address: usize) -> Result<usize> {
        let config = self.module.target_config();
        self.context.clear();
        self.context.func.signature = make_signature(function.convention, function.parameters as usize, config);
        let id = self.module.declare_anonymous_function(&self.context.func.signature).map_err(make_jit_error)?;
        let builder = FunctionBuilder::new(&mut self.context.func, &mut self.builder);
        lower_function(function, builder, UserExternalName::new(0, id.as_u32()), config, refill_address);
        self.module.define_function(id, &mut self.context).map_err(make_jit_error)?;
        self.module.finalize_definitions().map_err(make_jit_error)?;
        Ok(self.module.get_finalized_function(id) as usize)
    }

    /// # Safety
    /// None of the code may run again.
    pub(crate) unsafe fn free_code(self) {
        // SAFETY: guaranteed by the caller.
        unsafe { self.module.free_memory() }
    }
}
