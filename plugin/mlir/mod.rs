//! Short, safe handles on the host's IR, over melior and the C API.
//!
//! The host's MLIR is newer than melior's, so operations are read by name and written as text. A handle is valid until
//! its operation is erased, which only the passes do, and last.

mod attribute;
mod op;

pub use attribute::{Attr, DYNAMIC, Type, dense_literal};
use melior::ContextRef;
use melior::ir::Location;
use mlir_sys::{MlirContext, MlirLocation, MlirOpPassManager, MlirPassManager, MlirStringRef};
pub use op::{Block, Op, OwnedOp, Value};

use crate::error::{Error, Result, fail, guard};

#[derive(Clone, Copy)]
pub struct Context<'c>(ContextRef<'c>);

impl<'c> Context<'c> {
    /// # Safety
    /// `address` is a live `MLIRContext`.
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { ContextRef::from_raw(MlirContext { ptr: address as _ }) })
    }

    pub fn address(self) -> usize {
        self.raw().ptr as usize
    }

    pub fn raw(self) -> MlirContext {
        self.get().to_raw()
    }

    pub fn get(&self) -> &melior::Context {
        // SAFETY: the reference is into `self`, and lives no longer than it.
        unsafe { self.0.to_ref() }
    }

    /// Reports an error through the host's diagnostic handlers.
    pub fn report(self, error: Error) {
        let location: MlirLocation = error.location.unwrap_or_else(|| Location::unknown(self.get()).to_raw());
        let message = std::ffi::CString::new(error.message.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the location belongs to this context, and the message ends in a NUL.
        unsafe { mlir_sys::mlirEmitError(location, message.as_ptr()) }
    }
}

impl<'c> From<ContextRef<'c>> for Context<'c> {
    fn from(context: ContextRef<'c>) -> Self {
        Self(context)
    }
}

/// An `OpPassManager` that is being filled.
#[derive(Clone, Copy)]
pub struct Passes(MlirOpPassManager);

impl Passes {
    /// # Safety
    /// `address` is an `OpPassManager` that outlives the result.
    pub unsafe fn at(address: usize) -> Self {
        Self(MlirOpPassManager { ptr: address as _ })
    }

    pub fn address(self) -> usize {
        self.0.ptr as usize
    }

    /// Lends `work` an empty pass manager for operations like `anchor`.
    pub fn scoped<T>(anchor: Op, work: impl FnOnce(Passes) -> T) -> T {
        Passes::with_manager(anchor, |_, passes| work(passes))
    }

    /// Runs a textual pipeline on `op`, between two of the host's passes.
    pub fn run_apart(op: Op, pipeline: &str) -> Result<()> {
        Passes::with_manager(op, |manager, passes| {
            passes.add(pipeline)?;
            // SAFETY: both are live, and no pass is at work on `op`.
            let done = unsafe { mlir_sys::mlirPassManagerRunOnOp(manager, op.raw()) };
            (done.value != 0).then_some(()).ok_or_else(|| op.error(format!("`{pipeline}` failed")))
        })
    }

    fn with_manager<T>(anchor: Op, work: impl FnOnce(MlirPassManager, Passes) -> T) -> T {
        // SAFETY: the manager is created here, and destroyed after its only use.
        unsafe {
            let manager = mlir_sys::mlirPassManagerCreateOnOperation(anchor.context().raw(), string(anchor.name()));
            let result = work(manager, Passes(mlir_sys::mlirPassManagerGetAsOpPassManager(manager)));
            mlir_sys::mlirPassManagerDestroy(manager);
            result
        }
    }

    /// Appends a textual pipeline.
    pub fn add(self, pipeline: &str) -> Result<()> {
        unsafe extern "C" fn collect(piece: MlirStringRef, message: *mut std::ffi::c_void) {
            // SAFETY: `message` is the string below, and the piece is valid during the call.
            unsafe { (*message.cast::<String>()).push_str(text(piece)) }
        }
        let mut message = String::new();
        // SAFETY: the manager is live, and `message` outlives the call.
        let parsed = unsafe {
            mlir_sys::mlirOpPassManagerAddPipeline(self.0, string(pipeline), Some(collect), (&raw mut message).cast())
        };
        if parsed.value == 0 {
            fail!("this IREE cannot build the pipeline `{pipeline}`: {message}");
        }
        Ok(())
    }
}

/// A string literal in MLIR's syntax.
pub fn quoted(text: &str) -> String {
    let escaped = text.bytes().map(|byte| match byte {
        b' '..=b'~' if byte != b'"' && byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\{byte:02X}"),
    });
    format!("\"{}\"", escaped.collect::<String>())
}

pub fn string(text: &str) -> MlirStringRef {
    melior::StringRef::new(text).to_raw()
}

/// # Safety
/// The bytes live for `'c`.
unsafe fn text<'c>(raw: MlirStringRef) -> &'c str {
    if raw.length == 0 {
        return "";
    }
    // SAFETY: the caller's promise.
    std::str::from_utf8(unsafe { std::slice::from_raw_parts(raw.data.cast(), raw.length) }).unwrap_or("\u{fffd}")
}

/// A dense attribute of `i8`.
pub fn dense_bytes_literal(bytes: &[u8]) -> String {
    format!("{} : tensor<{}xi8>", dense_literal(bytes), bytes.len())
}

/// Runs `work`, and reports its failure as a diagnostic.
pub fn diagnosed<T>(context: Context, work: impl FnOnce() -> Result<T>) -> Option<T> {
    guard(work).map_err(|error| context.report(error)).ok()
}
