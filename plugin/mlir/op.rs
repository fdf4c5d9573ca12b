//! Operations, blocks and values.

use std::hash::{Hash, Hasher};

use melior::ir::block::BlockLike;
use melior::ir::operation::{OperationBuilder, OperationLike, OperationPrintingFlags, OperationRef, OperationResult};
use melior::ir::{BlockRef, Location, Operation, RegionLike, ValueLike};
use mlir_sys::MlirOperation;

use super::{Attr, Context, Type, string, text};
use crate::error::{Error, Result, fail};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Op<'c>(OperationRef<'c, 'c>);

impl<'c> Op<'c> {
    /// # Safety
    /// `address` is a live operation.
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { OperationRef::from_raw(MlirOperation { ptr: address as _ }) })
    }

    pub fn address(self) -> usize {
        self.raw().ptr as usize
    }

    pub(super) fn raw(self) -> MlirOperation {
        self.0.to_raw()
    }

    pub fn context(self) -> Context<'c> {
        self.0.context().into()
    }

    pub fn location(self) -> Location<'c> {
        self.0.location()
    }

    pub fn name(self) -> &'c str {
        // SAFETY: the context owns the names of operations.
        unsafe { text(mlir_sys::mlirIdentifierStr(self.0.name().to_raw())) }
    }

    pub fn error(self, message: impl std::fmt::Display) -> Error {
        Error::new(message).at(self)
    }

    pub fn operands(self) -> Vec<Value<'c>> {
        self.0.operands().map(Value).collect()
    }

    pub fn operand(self, index: usize) -> Result<Value<'c>> {
        // melior's own error prints the operation, which reads the whole module while other threads change it.
        let operand = self.operands().get(index).copied();
        operand.ok_or_else(|| self.error(format!("'{}' lacks operand {index}", self.name())))
    }

    /// The operands in the group at `index`, of an operation that has several groups.
    pub fn segment(self, index: usize) -> Result<Vec<Value<'c>>> {
        let sizes = self.get("operandSegmentSizes", |sizes| sizes.integers().filter(|sizes| index < sizes.len()))?;
        let before = sizes[..index].iter().sum::<i64>();
        Ok(self.operands().into_iter().skip(before as usize).take(sizes[index] as usize).collect())
    }

    pub fn set_operands(self, operands: &[Value]) {
        let raw: Vec<_> = operands.iter().map(|operand| operand.0.to_raw()).collect();
        // SAFETY: the operation and the values are live.
        unsafe { mlir_sys::mlirOperationSetOperands(self.raw(), raw.len() as isize, raw.as_ptr()) }
    }

    pub fn set_operand(self, index: usize, value: Value) {
        assert!(index < self.0.operand_count());
        // SAFETY: the operand exists.
        unsafe { mlir_sys::mlirOperationSetOperand(self.raw(), index as isize, value.0.to_raw()) }
    }

    pub fn replace_operand(self, old: Value<'c>, new: Value) {
        let uses = self.operands().into_iter().enumerate().filter(|(_, operand)| *operand == old);
        uses.for_each(|(index, _)| self.set_operand(index, new));
    }

    /// The indexing maps of a structured linalg operation, whether it is named or generic.
    pub fn indexing_maps(self) -> Option<Vec<Attr<'c>>> {
        // SAFETY: the operation is live, and the result is null for any other kind.
        unsafe { Attr::at(mlir_sys::mlirLinalgGetIndexingMapsAttribute(self.raw()).ptr as usize) }?.array()
    }

    pub fn is_unused(self) -> bool {
        self.results().iter().all(|result| result.users().is_empty())
    }

    pub fn results(self) -> Vec<Value<'c>> {
        self.0.results().map(|result| Value(result.into())).collect()
    }

    /// Those that it defines: its results, and its blocks' arguments.
    pub fn values(self) -> Vec<Value<'c>> {
        self.results().into_iter().chain(self.blocks().into_iter().flat_map(Block::arguments)).collect()
    }

    pub fn result(self) -> Result<Value<'c>> {
        self.results().first().copied().ok_or_else(|| self.error(format!("'{}' has no result", self.name())))
    }

    pub fn attr(self, name: &str) -> Option<Attr<'c>> {
        // Asking a dynamic operation for `inherent_attribute` would abort.
        self.0.attribute(name).ok().map(Attr::from)
    }

    /// The attribute `name` as `read` understands it.
    pub fn get<T>(self, name: &str, read: impl FnOnce(Attr<'c>) -> Option<T>) -> Result<T> {
        self.attr(name).and_then(read).ok_or_else(|| self.error(format!("'{}' needs a valid '{name}'", self.name())))
    }

    pub fn discardable_attrs(self) -> Vec<(&'c str, Attr<'c>)> {
        let all = (0..self.0.discardable_attribute_count()).filter_map(|i| self.0.discardable_attribute_at(i).ok());
        // SAFETY: the context owns the names of attributes.
        all.map(|(name, value)| (unsafe { text(mlir_sys::mlirIdentifierStr(name.to_raw())) }, value.into())).collect()
    }

    pub fn set_attr(self, name: &str, value: Attr) {
        // SAFETY: the operation is live.
        unsafe { mlir_sys::mlirOperationSetAttributeByName(self.raw(), string(name), value.raw()) }
    }

    pub fn remove_attr(self, name: &str) {
        // SAFETY: the operation is live.
        unsafe { mlir_sys::mlirOperationRemoveDiscardableAttributeByName(self.raw(), string(name)) };
    }

    /// The elements of a constant tensor, row-major and little-endian, be they in its attribute or in a resource.
    pub fn constant_bytes(self) -> Option<Vec<u8>> {
        self.tensor_bytes("value")
    }

    /// The same for any attribute, such as a global's initial value.
    pub fn tensor_bytes(self, name: &str) -> Option<Vec<u8>> {
        let value = self.attr(name)?;
        if !value.is_resource() {
            return value.dense_bytes();
        }
        // The C API reads no resource of 16-bit floats. An op that stands alone is printed with its resources, in hex.
        let flags = OperationPrintingFlags::new();
        // SAFETY: the flags are live. They start from the command line's, which may elide resources.
        unsafe { mlir_sys::mlirOpPrintingFlagsElideLargeResourceString(flags.to_raw(), isize::MAX) };
        let printed = self.cloned().0.to_string_with_flags(flags).ok()?;
        // The first word is the alignment.
        let digits = printed.rsplit('"').nth(1)?.strip_prefix("0x")?.get(8..)?;
        let (bytes, of) = (const_hex::decode(digits).ok()?, value.r#type());
        (bytes.len() as i64 * 8 == of.shape()?.iter().product::<i64>() * of.element()?.stored_bits()).then_some(bytes)
    }

    pub fn symbol(self) -> Result<&'c str> {
        self.get("sym_name", Attr::string)
    }

    pub fn parent(self) -> Option<Op<'c>> {
        self.0.parent_operation().map(Op)
    }

    /// The enclosing operations, from the inside out.
    pub fn ancestors(self) -> impl Iterator<Item = Op<'c>> {
        std::iter::successors(self.parent(), |op| op.parent())
    }

    pub fn region_count(self) -> usize {
        self.0.region_count()
    }

    pub fn blocks(self) -> Vec<Block<'c>> {
        let chains = self.0.regions().map(|region| std::iter::successors(region.first_block(), |b| b.next_in_region()));
        chains.flatten().map(Block).collect()
    }

    /// The operation's only block.
    pub fn body(self) -> Result<Block<'c>> {
        match self.blocks()[..] {
            [block] => Ok(block),
            _ => Err(self.error(format!("'{}' must have exactly one block", self.name()))),
        }
    }

    pub fn children(self) -> Vec<Op<'c>> {
        self.blocks().into_iter().flat_map(Block::ops).collect()
    }

    pub fn children_named(self, name: &str) -> Vec<Op<'c>> {
        self.children().into_iter().filter(|op| op.name() == name).collect()
    }

    /// This operation and all within it, parents first.
    pub fn walk(self) -> Vec<Op<'c>> {
        std::iter::once(self).chain(self.children().into_iter().flat_map(Op::walk)).collect()
    }

    pub fn move_before(self, other: Op) {
        // SAFETY: both operations are live and in blocks.
        unsafe { mlir_sys::mlirOperationMoveBefore(self.raw(), other.raw()) }
    }

    pub fn shares_block_with(self, other: Op<'c>) -> bool {
        self.0.block() == other.0.block()
    }

    /// Whether this operation, or one around it, is in `other`'s block and before it.
    pub fn comes_before(self, other: Op<'c>) -> bool {
        let beside = std::iter::once(self).chain(self.ancestors()).find(|op| op.shares_block_with(other));
        // SAFETY: both operations are live and in one block.
        beside.is_some_and(|op| unsafe { mlir_sys::mlirOperationIsBeforeInBlock(op.raw(), other.raw()) })
    }

    pub fn successor(self, index: usize) -> Option<Block<'c>> {
        (index < self.0.successor_count()).then(|| {
            // SAFETY: the successor exists.
            Block(unsafe { BlockRef::from_raw(mlir_sys::mlirOperationGetSuccessor(self.raw(), index as isize)) })
        })
    }

    /// Adds an operation without regions before this one. The types and the dictionary of attributes are text.
    pub fn build_before(
        self,
        name: &str,
        operands: &[Value<'c>],
        results: &[&str],
        attributes: &str,
    ) -> Result<Op<'c>> {
        let context = self.context();
        let results = results.iter().map(|text| Type::parse(context, text).map(|parsed| parsed.0));
        let built = results.collect::<Option<Vec<_>>>().and_then(|results| {
            let operands: Vec<_> = operands.iter().map(|value| value.0).collect();
            OperationBuilder::new(name, self.location()).add_operands(&operands).add_results(&results).build().ok()
        });
        let Some(built) = built else { fail!("this IREE cannot build a '{name}'") };
        let op = self.insert_before(OwnedOp(built));
        for (name, value) in Attr::parse(context, attributes)?.dictionary().unwrap_or_default() {
            op.set_attr(name, value);
        }
        Ok(op)
    }

    /// Removes an operation whose results are unused. Every handle into it is dead afterwards.
    pub fn erase(self) {
        assert!(self.is_unused(), "'{}' is in use", self.name());
        // SAFETY: nothing in the IR refers to the operation.
        unsafe { mlir_sys::mlirOperationDestroy(self.raw()) }
    }

    pub fn cloned(self) -> OwnedOp<'c> {
        OwnedOp(Operation::clone(&self.0))
    }

    pub fn insert_before(self, new: OwnedOp<'c>) -> Op<'c> {
        Op(self.0.block().expect("the operation is in a block").insert_operation_before(self.0, new.0))
    }

    /// Swaps the contents of this operation's first region for those of `donor`'s.
    pub fn take_body(self, donor: Op) {
        assert!(self.region_count() > 0 && donor.region_count() > 0);
        // SAFETY: both regions exist, and the old contents define nothing that is used outside them.
        unsafe {
            let region = |op: Op| mlir_sys::mlirOperationGetRegion(op.raw(), 0);
            mlir_sys::mlirRegionTakeBody(region(self), region(donor));
        }
    }
}

/// An operation that is in no block.
pub struct OwnedOp<'c>(Operation<'c>);

impl<'c> OwnedOp<'c> {
    /// Parses and verifies one operation, and gives all of it the location of `origin`.
    pub fn parse(source: &str, origin: Op<'c>) -> Result<Self> {
        log::trace!("parsing\n{source}");
        // The parser reads one byte past the end, and expects a NUL there.
        let terminated = format!("{source}\0");
        let (source, name) = (string(&terminated[..source.len()]), string("amd-aie"));
        // SAFETY: the strings outlive the call, and the result is ours.
        let parsed = unsafe {
            Operation::from_option_raw(mlir_sys::mlirOperationCreateParse(origin.context().raw(), source, name))
        };
        let Some(parsed) = parsed.map(OwnedOp) else { fail!("the amd-aie plugin wrote IR that does not verify") };
        let location = origin.location().to_raw();
        for op in parsed.get().walk() {
            // SAFETY: the operation and its arguments are live, and share the location's context.
            unsafe {
                mlir_sys::mlirOperationSetLocation(op.raw(), location);
                for argument in op.blocks().into_iter().flat_map(Block::arguments) {
                    mlir_sys::mlirBlockArgumentSetLocation(argument.0.to_raw(), location);
                }
            }
        }
        Ok(parsed)
    }

    pub fn get(&self) -> Op<'_> {
        // SAFETY: the handle borrows the owner.
        unsafe { Op::at(self.0.to_raw().ptr as usize) }
    }

    /// Gives up ownership, for [`OwnedOp::adopt`] to take it again.
    pub fn release(self) -> usize {
        self.0.into_raw().ptr as usize
    }

    /// # Safety
    /// `address` comes from [`OwnedOp::release`], its context lives, and it is adopted once.
    pub unsafe fn adopt(address: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Operation::from_raw(MlirOperation { ptr: address as _ }) })
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Block<'c>(BlockRef<'c, 'c>);

impl<'c> Block<'c> {
    pub fn ops(self) -> Vec<Op<'c>> {
        std::iter::successors(self.0.first_operation(), |op| op.next_in_block()).map(Op).collect()
    }

    pub fn terminator(self) -> Option<Op<'c>> {
        self.0.terminator().map(Op)
    }

    /// Adds an argument, with the location of `origin`.
    pub fn insert_argument(self, index: usize, of: Type<'c>, origin: Op<'c>) -> Value<'c> {
        Value(self.0.insert_argument(index, of.0, origin.location()))
    }

    pub fn arguments(self) -> Vec<Value<'c>> {
        (0..self.0.argument_count()).filter_map(|i| self.0.argument(i).ok()).map(|value| Value(value.into())).collect()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Value<'c>(melior::ir::Value<'c, 'c>);

impl<'c> Value<'c> {
    pub fn r#type(self) -> Type<'c> {
        self.0.r#type().into()
    }

    /// The operation whose result this is, and which of its results.
    pub fn definition(self) -> Option<(Op<'c>, usize)> {
        let result = self.0.is_operation_result().then(|| OperationResult::try_from(self.0).ok()).flatten();
        result.map(|result| (Op(result.owner()), result.result_number()))
    }

    pub fn defining_op(self) -> Option<Op<'c>> {
        self.definition().map(|(op, _)| op)
    }

    /// The operation that defines this value, or whose region has it as an argument.
    pub fn owner(self) -> Op<'c> {
        // SAFETY: a value that is no result is a block's argument, and every block that a pass sees has a parent.
        self.defining_op().unwrap_or_else(|| unsafe {
            let block = mlir_sys::mlirBlockArgumentGetOwner(self.0.to_raw());
            Op::at(mlir_sys::mlirBlockGetParentOperation(block).ptr as usize)
        })
    }

    pub fn set_type(self, new: Type<'c>) {
        self.0.set_type(new.0);
    }

    pub fn replace_uses(self, new: Value) {
        // SAFETY: both values are live.
        unsafe { mlir_sys::mlirValueReplaceAllUsesOfWith(self.0.to_raw(), new.0.to_raw()) }
    }

    pub fn users(self) -> Vec<Op<'c>> {
        let mut users = Vec::new();
        // SAFETY: the value is live, and its list of uses does not change meanwhile.
        unsafe {
            let mut operand = mlir_sys::mlirValueGetFirstUse(self.0.to_raw());
            while !mlir_sys::mlirOpOperandIsNull(operand) {
                users.push(Op::at(mlir_sys::mlirOpOperandGetOwner(operand).ptr as usize));
                operand = mlir_sys::mlirOpOperandGetNextUse(operand);
            }
        }
        users
    }
}

impl Hash for Value<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_raw().ptr.hash(state);
    }
}

impl From<Op<'_>> for mlir_sys::MlirLocation {
    fn from(op: Op) -> Self {
        op.location().to_raw()
    }
}
