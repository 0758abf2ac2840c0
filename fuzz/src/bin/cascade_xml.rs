#![no_main]

use cascado_core::Model;
use libfuzzer_sys::{fuzz_mutator, fuzz_target};

fuzz_target!(|data: &[u8]| {
    if let Ok(model) = Model::from_xml(data, "object") {
        cascado_fuzz::check_model(&model);
    }
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    cascado_fuzz::mutate_input(data, size, max_size, seed)
});
