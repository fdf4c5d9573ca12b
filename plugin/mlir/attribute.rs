//! Attributes and types. Each reader gives `None` for another kind.

use std::fmt;

use aie_ir::{Element, Scalar};
use melior::ir::attribute::{
    ArrayAttribute, DenseI32ArrayAttribute, DenseI64ArrayAttribute, DictionaryAttribute, IntegerAttribute,
};
use melior::ir::r#type::IntegerType;
use melior::ir::{AffineMap, Attribute, AttributeLike, TypeLike};
use mlir_sys::MlirAttribute;

use super::{Context, string, text};
use crate::error::{Error, Result};

/// A dense attribute with these bytes, without its type.
pub fn dense_literal(bytes: &[u8]) -> String {
    format!("dense<\"0x{}\">", const_hex::encode_upper(bytes))
}

/// Stands for a size, offset or stride that an operand gives.
pub const DYNAMIC: i64 = i64::MIN;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Attr<'c>(Attribute<'c>);

impl<'c> From<Attribute<'c>> for Attr<'c> {
    fn from(attribute: Attribute<'c>) -> Self {
        Self(attribute)
    }
}

impl<'c> Attr<'c> {
    /// # Safety
    /// `address` is null or an attribute of a live context.
    pub unsafe fn at(address: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe { Attribute::from_option_raw(MlirAttribute { ptr: address as _ }) }.map(Self)
    }

    pub fn parse(context: Context<'c>, source: &str) -> Result<Self> {
        // SAFETY: the context is live, and owns the result.
        unsafe { Self::at(mlir_sys::mlirAttributeParseGet(context.raw(), string(source)).ptr as usize) }
            .ok_or_else(|| Error::new(format_args!("this IREE cannot parse the attribute {source}")))
    }

    pub fn address(self) -> usize {
        self.raw().ptr as usize
    }

    pub(super) fn raw(self) -> MlirAttribute {
        self.0.to_raw()
    }

    /// melior prints an attribute of another kind into its error, so the kind is tested first.
    fn cast<T: TryFrom<Attribute<'c>>>(self, is_of_kind: bool) -> Option<T> {
        is_of_kind.then(|| T::try_from(self.0).ok()).flatten()
    }

    pub fn string(self) -> Option<&'c str> {
        // SAFETY: the kind is checked, and the context owns the bytes.
        self.0.is_string().then(|| unsafe { text(mlir_sys::mlirStringAttrGetValue(self.raw())) })
    }

    /// The first and the last name of a symbol reference.
    pub fn symbol_path(self) -> Option<(&'c str, &'c str)> {
        // SAFETY: the kind is checked, and the context owns the bytes.
        self.0.is_symbol_ref().then(|| unsafe {
            let root = mlir_sys::mlirSymbolRefAttrGetRootReference(self.raw());
            (text(root), text(mlir_sys::mlirSymbolRefAttrGetLeafReference(self.raw())))
        })
    }

    /// Each name of a symbol reference.
    pub fn symbol_names(self) -> Option<Vec<&'c str>> {
        let (root, _) = self.symbol_path()?;
        // SAFETY: the kind is checked, each position exists, and the context owns the bytes.
        let nested = unsafe {
            let positions = 0..mlir_sys::mlirSymbolRefAttrGetNumNestedReferences(self.raw());
            let references = positions.map(|index| mlir_sys::mlirSymbolRefAttrGetNestedReference(self.raw(), index));
            references.map(|reference| text(mlir_sys::mlirSymbolRefAttrGetRootReference(reference)))
        };
        Some(std::iter::once(root).chain(nested).collect())
    }

    pub fn is_type_of_dialect(self, dialect: &str) -> bool {
        // SAFETY: the kind is checked.
        self.0.is_type()
            && Type(unsafe { melior::ir::Type::from_raw(mlir_sys::mlirTypeAttrGetValue(self.raw())) })
                .is_of_dialect(dialect)
    }

    pub fn r#type(self) -> Type<'c> {
        Type(self.0.r#type())
    }

    pub fn is_resource(self) -> bool {
        // SAFETY: the attribute is live.
        unsafe { mlir_sys::mlirAttributeIsADenseResourceElements(self.raw()) }
    }

    pub fn is_unit(self) -> bool {
        self.0.is_unit()
    }

    pub fn boolean(self) -> Option<bool> {
        // SAFETY: the kind is checked.
        self.0.is_bool().then(|| unsafe { mlir_sys::mlirBoolAttrGetValue(self.raw()) })
    }

    /// An integer of at most 64 bits, sign-extended.
    pub fn integer(self) -> Option<i64> {
        let integer = self.cast::<IntegerAttribute>(self.0.is_integer())?;
        Type(self.0.r#type()).element().map(|_| integer.value())
    }

    pub fn float(self) -> Option<f64> {
        // SAFETY: the kind is checked.
        self.0.is_float().then(|| unsafe { mlir_sys::mlirFloatAttrGetValueDouble(self.raw()) })
    }

    pub fn scalar(self) -> Option<Scalar> {
        let element = (self.0.is_integer() || self.0.is_float()).then(|| Type(self.0.r#type()).element())??;
        let bits = match element {
            Element::F32 => (self.float()? as f32).to_bits().into(),
            Element::Bf16 => half::bf16::from_f64(self.float()?).to_bits().into(),
            Element::F16 => half::f16::from_f64(self.float()?).to_bits().into(),
            Element::I1 => (self.integer()? != 0).into(),
            _ => self.integer()? as u64 & (u64::MAX >> (64 - element.bits())),
        };
        Some(Scalar { element, bits })
    }

    pub fn array(self) -> Option<Vec<Attr<'c>>> {
        let array: ArrayAttribute = self.cast(self.0.is_array())?;
        (0..array.len()).map(|i| array.element(i).ok().map(Attr)).collect()
    }

    /// An array of integers, dense or not.
    pub fn integers(self) -> Option<Vec<i64>> {
        if let Some(array) = self.cast::<DenseI64ArrayAttribute>(self.0.is_dense_i64_array()) {
            (0..array.len()).map(|i| array.element(i).ok()).collect()
        } else if let Some(array) = self.cast::<DenseI32ArrayAttribute>(self.0.is_dense_i32_array()) {
            (0..array.len()).map(|i| array.element(i).ok().map(i64::from)).collect()
        } else {
            self.array()?.into_iter().map(Attr::integer).collect()
        }
    }

    pub fn dictionary(self) -> Option<Vec<(&'c str, Attr<'c>)>> {
        let dictionary: DictionaryAttribute = self.cast(self.0.is_dictionary())?;
        let entries = (0..dictionary.len()).filter_map(|i| dictionary.element(i).ok());
        // SAFETY: the context owns the names.
        Some(
            entries
                .map(|(key, value)| (unsafe { text(mlir_sys::mlirIdentifierStr(key.to_raw())) }, Attr(value)))
                .collect(),
        )
    }

    pub fn affine_map(self) -> Option<AffineMap<'c>> {
        // SAFETY: the kind is checked.
        self.0.is_affine_map().then(|| unsafe { AffineMap::from_raw(mlir_sys::mlirAffineMapAttrGetValue(self.raw())) })
    }

    /// The one value of a splat.
    pub fn splat(self) -> Option<Scalar> {
        // SAFETY: each call's kind is checked before it.
        unsafe {
            (self.0.is_dense_elements() && mlir_sys::mlirDenseElementsAttrIsSplat(self.raw())).then_some(())?;
            Attr(Attribute::from_raw(mlir_sys::mlirDenseElementsAttrGetSplatValue(self.raw()))).scalar()
        }
    }

    /// The inverse of [`Self::dense_bytes`], or `None` if the bytes are not as many as the type has.
    pub fn dense(of: Type<'c>, bytes: &[u8]) -> Option<Self> {
        // SAFETY: the type is live, and MLIR checks the length and copies the bytes.
        unsafe {
            let raw = mlir_sys::mlirDenseElementsAttrRawBufferGet(of.0.to_raw(), bytes.len(), bytes.as_ptr().cast());
            Attribute::from_option_raw(raw).map(Self)
        }
    }

    /// Every element of a dense attribute, row-major and little-endian.
    pub fn dense_bytes(self) -> Option<Vec<u8>> {
        let shaped = self.0.is_dense_elements().then(|| Type(self.0.r#type()))?;
        let element = shaped.element().filter(|&element| element != Element::I4)?;
        let (count, width) = (shaped.shape()?.iter().product::<i64>() as usize, element.bytes() as usize);
        if let Some(value) = self.splat() {
            return Some(value.bits.to_le_bytes()[..width].repeat(count));
        }
        if count == 0 {
            return Some(Vec::new());
        }
        // SAFETY: a dense attribute that is no splat stores each element in its own width.
        let data = unsafe {
            std::slice::from_raw_parts(mlir_sys::mlirDenseElementsAttrGetRawData(self.raw()).cast(), count * width)
        };
        Some(data.to_vec())
    }

    /// The same for a tensor of `complex<f32>`, or the bytes of its one element if it is a splat.
    pub fn complex_bytes(self) -> Option<Vec<u8>> {
        let shaped = self.0.is_dense_elements().then(|| Type(self.0.r#type()))?;
        let count = shaped.shape()?.iter().product::<i64>() as usize;
        (count > 0 && shaped.element_type().to_string() == "complex<f32>").then_some(())?;
        // SAFETY: a dense attribute stores each element in its own width, and a splat stores one.
        Some(unsafe {
            let count = if mlir_sys::mlirDenseElementsAttrIsSplat(self.raw()) { 1 } else { count };
            std::slice::from_raw_parts(mlir_sys::mlirDenseElementsAttrGetRawData(self.raw()).cast(), count * 8).to_vec()
        })
    }
}

impl fmt::Display for Attr<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Type<'c>(pub(super) melior::ir::Type<'c>);

impl<'c> From<melior::ir::Type<'c>> for Type<'c> {
    fn from(inner: melior::ir::Type<'c>) -> Self {
        Self(inner)
    }
}

impl<'c> Type<'c> {
    pub fn parse(context: Context<'c>, source: &str) -> Option<Self> {
        // SAFETY: the context is live, and owns the result.
        unsafe { melior::ir::Type::from_option_raw(mlir_sys::mlirTypeParseGet(context.raw(), string(source))) }
            .map(Self)
    }

    /// The element type of a shaped type, or the type itself.
    pub fn element_type(self) -> Type<'c> {
        if !self.0.is_shaped() {
            return self;
        }
        // SAFETY: the kind is checked.
        Type(unsafe { melior::ir::Type::from_raw(mlir_sys::mlirShapedTypeGetElementType(self.0.to_raw())) })
    }

    /// The width of a signless integer.
    pub fn integer_bits(self) -> Option<u32> {
        let integer = self.0.is_integer().then(|| IntegerType::try_from(self.0).ok()).flatten();
        integer.filter(|integer| integer.is_signless()).map(|integer| integer.width())
    }

    pub fn float_bits(self) -> Option<u32> {
        let raw = self.0.to_raw();
        // SAFETY: the kind is checked.
        unsafe { mlir_sys::mlirTypeIsAFloat(raw).then(|| mlir_sys::mlirFloatTypeGetWidth(raw)) }
    }

    pub fn element(self) -> Option<Element> {
        // Printing a type sorts the context's dialects first, which is too slow for every integer attribute.
        let element = self.element_type().0;
        match Type(element).integer_bits() {
            Some(1) => Some(Element::I1),
            Some(4) => Some(Element::I4),
            Some(8) => Some(Element::I8),
            Some(16) => Some(Element::I16),
            Some(32) => Some(Element::I32),
            Some(64) => Some(Element::I64),
            None if element.is_index() => Some(Element::I64),
            None if element.is_bf16() => Some(Element::Bf16),
            None if element.is_f16() => Some(Element::F16),
            None if element.is_f32() => Some(Element::F32),
            _ => None,
        }
    }

    /// Far quicker than printing it.
    pub fn is_of_dialect(self, dialect: &str) -> bool {
        // SAFETY: the type is live, and the context owns its dialect's name.
        dialect == unsafe { text(mlir_sys::mlirDialectGetNamespace(mlir_sys::mlirTypeGetDialect(self.0.to_raw()))) }
    }

    pub fn is_complex(self) -> bool {
        // SAFETY: the type is live.
        unsafe { mlir_sys::mlirTypeIsAComplex(self.0.to_raw()) }
    }

    pub fn is_index(self) -> bool {
        self.0.is_index()
    }

    /// The sizes of a ranked type, with [`DYNAMIC`] among them.
    pub fn shape(self) -> Option<Vec<i64>> {
        let raw = self.0.to_raw();
        // SAFETY: each call's kind is checked before it.
        unsafe {
            (self.0.is_shaped() && mlir_sys::mlirShapedTypeHasRank(raw)).then(|| {
                let rank = mlir_sys::mlirShapedTypeGetRank(raw) as isize;
                (0..rank).map(|dim| mlir_sys::mlirShapedTypeGetDimSize(raw, dim)).collect()
            })
        }
    }

    pub fn has_encoding(self) -> bool {
        // SAFETY: the kind is checked.
        self.0.is_ranked_tensor()
            && !unsafe { mlir_sys::mlirRankedTensorTypeGetEncoding(self.0.to_raw()) }.ptr.is_null()
    }

    pub fn is_memref(self) -> bool {
        self.0.is_mem_ref()
    }

    /// The strides of a memref whose layout has them, with [`DYNAMIC`] among them.
    pub fn strides(self) -> Option<Vec<i64>> {
        let (mut strides, mut offset) = (self.shape().filter(|_| self.is_memref())?, 0);
        // SAFETY: the kind is checked, and there is room for one stride for each dimension.
        let found =
            unsafe { mlir_sys::mlirMemRefTypeGetStridesAndOffset(self.0.to_raw(), strides.as_mut_ptr(), &mut offset) };
        (found.value != 0).then_some(strides)
    }

    /// The numeric memory space of a memref.
    pub fn memory_space(self) -> Option<i64> {
        melior::ir::r#type::MemRefType::try_from(self.0)
            .ok()?
            .memory_space()
            .map_or(Some(0), |space| Attr(space).integer())
    }
}

impl fmt::Display for Type<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(formatter)
    }
}
