//! The flags, checked and typed.

use aie_arch::{Device, TileKind};
use aie_image::native::Hal;
use aie_plan::Precision;
use serde::de::DeserializeOwned;
use serde::de::value::{self, StrDeserializer};

use crate::error::Result;
use crate::flags::{self, Settings};

pub struct Options {
    pub plan: aie_plan::Options,
    pub cpu_fallback: bool,
    /// Whether a dispatch that is too small to repay its launch stays on the CPU.
    pub only_profitable: bool,
    /// The driver whose own format is wanted in place of a launch stub.
    pub native: Option<Hal>,
}

impl Options {
    pub fn parse(settings: &Settings) -> Result<Options> {
        let mut device = settings.parse(flags::TARGET_DEVICE, device)?;
        for (flag, narrow) in
            [(flags::NUM_COLS, Device::with_columns as fn(_, _) -> _), (flags::NUM_ROWS, Device::with_rows)]
        {
            device = settings.parse(flag, |value| match number(value)? {
                0 => Ok(device),
                count => narrow(device, count).map_err(|error| error.to_string()),
            })?;
        }
        let native = settings.parse(flags::DEVICE_HAL, |value| match value {
            "local" => Ok(None),
            "amdxdna" | "xrt-lite" => Ok(Some(Hal::Amdxdna)),
            "xrt" => Ok(Some(Hal::Xrt)),
            _ => Err("expected local, amdxdna or xrt".into()),
        })?;
        settings.parse(flags::LOWER_TO_AIE_PIPELINE, |value| match value {
            "objectFifo" | "air" => Ok(()),
            _ => Err("expected objectFifo or air".into()),
        })?;
        settings.parse(flags::CALL_REPLICATION, |value| match value {
            "1" => Ok(()),
            _ => Err("only 1 is accepted, because any other value changes results".into()),
        })?;
        let plan = aie_plan::Options {
            device,
            pipeline: settings.parse(flags::TILE_PIPELINE, named)?,
            precision: settings.parse(flags::PRECISION, |value| precision(value, device))?,
            core_tile: settings.parse(flags::CORE_TILE, tile)?,
            memory_tile: settings.parse(flags::MEMORY_TILE, tile)?,
            stack_size: settings.parse(flags::STACK_SIZE, stack_size)?,
            switches: false,
            passes: None,
            usual_sizes: Vec::new(),
            single_buffers: false,
        };
        let cpu_fallback = native.is_none() && settings.get(flags::CPU_FALLBACK) == "true";
        let only_profitable = settings.parse(flags::OFFLOAD, |value| match value {
            "all" => Ok(false),
            "profitable" if cpu_fallback => Ok(true),
            "profitable" => Err(format!(
                "it needs the CPU, which --{}=false and a native --{} rule out",
                flags::CPU_FALLBACK,
                flags::DEVICE_HAL
            )),
            _ => Err("expected all or profitable".into()),
        })?;
        Ok(Options { plan, cpu_fallback, only_profitable, native })
    }
}

fn device(value: &str) -> Result<Device, String> {
    if value.starts_with("xc") {
        return Err("Versal parts are not supported; the devices are Ryzen AI's npu1 and npu4".into());
    }
    value.parse().map_err(|error: aie_arch::DeviceError| error.to_string())
}

fn number(value: &str) -> Result<u32, String> {
    value.parse().map_err(|_| "expected a whole number".into())
}

fn named<T: DeserializeOwned>(value: &str) -> Result<T, String> {
    let variant = T::deserialize(StrDeserializer::<value::Error>::new(value));
    variant.map_err(|error| error.to_string().replace("unknown variant", "unknown value"))
}

fn precision(value: &str, device: Device) -> Result<Precision, String> {
    match named(value)? {
        Precision::Bfp16 if !device.chip().has_block_floats() => {
            Err(format!("block floating point needs npu4, not {device}"))
        }
        precision => Ok(precision),
    }
}

fn tile(value: &str) -> Result<Option<[u32; 3]>, String> {
    if value.is_empty() {
        return Ok(None);
    }
    let sizes: Option<Vec<u32>> = value.split('x').map(|size| size.parse().ok().filter(|&size| size > 0)).collect();
    let sizes = sizes.and_then(|sizes| sizes.try_into().ok());
    sizes.map(Some).ok_or_else(|| "expected MxNxK with positive sizes, such as 64x64x32".into())
}

fn stack_size(value: &str) -> Result<u32, String> {
    let memory = TileKind::Core.limits().data_memory;
    number(value).and_then(|size| if size < memory.0 { Ok(size) } else { Err(format!("a core has {memory} in all")) })
}
