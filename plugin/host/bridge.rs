//! What the C++ shim calls in Rust. Host objects cross as addresses, and no panic crosses at all.

use std::sync::Arc;

use super::shim;
use crate::error::{Result, fail, guard};
use crate::flags::FLAGS;
use crate::mlir::{Attr, Context, Op, Passes, diagnosed};
use crate::session::Session;
use crate::{dialect, passes, program, target};

#[cxx::bridge(namespace = "amdaie")]
#[allow(clippy::missing_safety_doc, reason = "each address must be a live host object of the kind that its name says")]
pub mod ffi {
    struct FlagSpec {
        name: &'static str,
        help: &'static str,
        initial: &'static str,
        is_switch: bool,
        is_on_command_line: bool,
    }

    struct Names {
        backend: &'static str,
        cpu_backend: &'static str,
        device: &'static str,
        xrt_device: &'static str,
        dialect: &'static str,
        flag_category: &'static str,
    }

    extern "Rust" {
        fn names() -> Names;
        fn flag_count() -> usize;
        fn flag_spec(index: usize) -> FlagSpec;
        fn register_passes();
        fn create_pass(index: usize) -> usize;
        unsafe fn build_pipeline(passes: usize, has_options: bool) -> bool;
        unsafe fn build_configuration(passes: usize);
        unsafe fn build_translation(passes: usize);
        unsafe fn serialize(variant: usize) -> bool;
        unsafe fn define_dialect(context: usize, dialect: usize);
        unsafe fn verify_op(op: usize) -> bool;

        type SessionHandle;
        unsafe fn open_session(host: *const HostSession) -> Box<SessionHandle>;
        unsafe fn activate(self: &SessionHandle, context: usize) -> bool;
        unsafe fn before_pass(self: &SessionHandle, pass: &[u8], op: usize, is_outermost: bool) -> bool;
        unsafe fn extend_preprocessing(self: &SessionHandle, passes: usize);
        unsafe fn executable_target(self: &SessionHandle, context: usize) -> usize;
        unsafe fn device_target(self: &SessionHandle, context: usize) -> usize;
    }

    unsafe extern "C++" {
        include!("cpp-shim/shim.h");

        type HostSession = crate::host::shim::ffi::HostSession;
    }
}

/// Runs `work` where there is no context, and prints its failure.
fn printed(work: impl FnOnce() -> Result<()>) -> bool {
    guard(work).map_err(|error| eprintln!("error: {}", error.message)).is_ok()
}

fn names() -> ffi::Names {
    ffi::Names {
        backend: target::BACKEND,
        cpu_backend: target::CPU_BACKEND,
        device: target::DEVICE,
        xrt_device: aie_image::native::Hal::Xrt.name(),
        dialect: dialect::NAME,
        flag_category: "AMD-AIE options",
    }
}

fn flag_count() -> usize {
    FLAGS.len()
}

fn flag_spec(index: usize) -> ffi::FlagSpec {
    let flag = &FLAGS[index];
    // `iree-opt` makes an option of each pass, and aborts if a flag has that name too.
    let is_on_command_line = !(*super::IS_PASS_RUNNER && passes::PASSES.iter().any(|pass| pass.name == flag.name));
    ffi::FlagSpec {
        name: flag.name,
        help: flag.help,
        initial: flag.default,
        is_switch: flag.is_switch(),
        is_on_command_line,
    }
}

fn register_passes() {
    (0..passes::PASSES.len()).for_each(shim::ffi::register_pass);
    shim::ffi::register_pipeline(passes::PIPELINE, "Runs every amd-aie stage, from a dispatch to its launch stub");
}

fn create_pass(index: usize) -> usize {
    passes::PASSES[index].create().to_raw().ptr as usize
}

unsafe fn build_pipeline(passes: usize, has_options: bool) -> bool {
    // SAFETY: the shim passes the host's pass manager.
    let passes = unsafe { Passes::at(passes) };
    printed(|| {
        if has_options {
            fail!("{} takes no options: use the --iree-amdaie-* flags", passes::PIPELINE);
        }
        passes.add(passes::CONFIGURATION)?;
        passes.add(&passes::TRANSLATION)
    })
}

unsafe fn build_configuration(passes: usize) {
    // SAFETY: the shim passes the host's pass manager.
    printed(|| unsafe { Passes::at(passes) }.add(passes::CONFIGURATION));
}

unsafe fn build_translation(passes: usize) {
    // SAFETY: the shim passes the host's pass manager.
    printed(|| unsafe { Passes::at(passes) }.add(&passes::TRANSLATION));
}

unsafe fn serialize(variant: usize) -> bool {
    // SAFETY: the shim passes the host's operation.
    let variant = unsafe { Op::at(variant) };
    diagnosed(variant.context(), || crate::native::serialize(variant)).is_some()
}

unsafe fn define_dialect(context: usize, dialect: usize) {
    // SAFETY: the shim passes the dialect that the context is loading.
    unsafe { dialect::define(Context::at(context), dialect) }
}

unsafe fn verify_op(op: usize) -> bool {
    // SAFETY: the shim passes the host's operation.
    let op = unsafe { Op::at(op) };
    guard(|| dialect::verify(op)).map_err(|error| op.context().report(error.at(op))).is_ok()
}

/// The shim's share of a session.
pub struct SessionHandle(Arc<Session>);

unsafe fn open_session(host: *const ffi::HostSession) -> Box<SessionHandle> {
    // SAFETY: the shim's session owns the handle, and the host ends its passes before its session.
    Box::new(SessionHandle(unsafe { Session::open(host) }))
}

impl SessionHandle {
    unsafe fn activate(&self, context: usize) -> bool {
        // SAFETY: the shim passes the session's context.
        let context = unsafe { Context::at(context) };
        diagnosed(context, || self.0.activate(context)).is_some()
    }

    /// Gives false to fail the pass without running it.
    unsafe fn before_pass(&self, pass: &[u8], op: usize, is_outermost: bool) -> bool {
        // SAFETY: the shim passes the operation that the pass is about to run on.
        let op = unsafe { Op::at(op) };
        let work = || match op.parent() {
            Some(_) => program::before_nested_pass(&self.0, pass, op),
            None if is_outermost => program::before_pass(&self.0, &String::from_utf8_lossy(pass), op),
            None => Ok(()),
        };
        diagnosed(op.context(), || work().map_err(|error| error.at(op))).is_some()
    }

    /// The host builds this part of its pipeline once for each compilation.
    unsafe fn extend_preprocessing(&self, passes: usize) {
        // SAFETY: the shim passes the manager that the host is filling.
        if let Err(error) = unsafe { Passes::at(passes) }.add(passes::PREPARE) {
            log::error!("{}", error.message);
        }
    }

    unsafe fn executable_target(&self, context: usize) -> usize {
        // SAFETY: the shim passes the session's context.
        let context = unsafe { Context::at(context) };
        diagnosed(context, || target::executable_target(&self.0, context)?.to_attr(context)).map_or(0, Attr::address)
    }

    unsafe fn device_target(&self, context: usize) -> usize {
        // SAFETY: the shim passes the session's context.
        let context = unsafe { Context::at(context) };
        diagnosed(context, || target::device_target(&self.0, context)).map_or(0, Attr::address)
    }
}
