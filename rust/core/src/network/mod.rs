//! Inference for convolutional and fully connected networks, in 16-bit fixed point.

mod backbone;
mod convolution;
mod tensor;
mod tiles;

use std::collections::BTreeSet;

pub use backbone::{FeatureExtractor, FeatureMaps};
use convolution::Convolution;
pub(crate) use tensor::Shape;
pub use tensor::{ACTIVATION_ONE, Tensor};

use crate::error::require;
use crate::model::{Layer, add_error_context};
use crate::{Executor, Result, Size};

/// The border of inputs and outputs, which suffices for the largest kernel.
const MAX_BORDER: usize = 2;
const MAX_LAYER_COUNT: usize = 256;
const MAX_CHANNEL_COUNT: usize = 8192;
const MAX_STRIDE: usize = 64;
/// The limits on the multiplications and on the stored values per pixel of the image.
const MAX_OPERATIONS_PER_PIXEL: f64 = 1e5;
const MAX_VALUES_PER_PIXEL: f64 = 256.0;
/// The limit on the weights of all layers, with their padding. Each takes two bytes.
const MAX_WEIGHT_COUNT: usize = 1 << 25;
/// The limit on the outputs of all layers in one run, with their borders.
const MAX_ACTIVATION_BYTES: usize = 1 << 31;
const MAX_PARAMETER: f32 = 1e6;

/// The channel count of a tensor, and the number of image pixels between its adjacent pixels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TensorSpec {
    pub channel_count: usize,
    pub stride: usize,
}

/// Returns the words per pixel of a tensor. Only an image has too few channels to be padded.
fn count_pairs(channel_count: usize) -> usize {
    if channel_count == IMAGE_SPEC.channel_count {
        2
    } else {
        channel_count.next_multiple_of(32) / 2
    }
}

const IMAGE_SPEC: TensorSpec = TensorSpec { channel_count: 4, stride: 1 };

/// A validated list of layers, ready to run.
pub(crate) struct Network {
    convolutions: Vec<Convolution>,
    /// For the inputs, and then for the output of each layer.
    specs: Vec<TensorSpec>,
    borders: Vec<usize>,
    /// The index in [`Activations`] of each layer's output.
    buffer_indices: Vec<usize>,
    outputs: Vec<usize>,
}

/// The buffers of the layers' outputs. It keeps its memory between runs.
#[derive(Default)]
pub(crate) struct Activations(Vec<Tensor>);

impl Network {
    /// Validates `layers` on tensors of `inputs`, and the tensor indices in `outputs`.
    pub fn new(inputs: &[TensorSpec], layers: &[Layer], outputs: &[usize]) -> Result<Self> {
        let layer_count = layers.len();
        require!(
            (1..=MAX_LAYER_COUNT).contains(&layer_count),
            Model,
            "there are {layer_count} layers; expected 1 to {MAX_LAYER_COUNT}"
        );
        let (mut specs, mut convolutions) = (inputs.to_vec(), Vec::new());
        let mut borders = vec![0; inputs.len() + layer_count];
        let (mut operation_count, mut value_count, mut weight_count) = (0.0, 0.0, 0);
        for (index, layer) in layers.iter().enumerate() {
            let spec =
                add_error_context(format_args!("layer {index}"), validate_layer(layer, &specs))?;
            let convolution = Convolution::new(layer.clone(), specs[layer.input].channel_count);
            weight_count += convolution.count_padded_weights();
            operation_count +=
                convolution.count_padded_weights() as f64 / spec.stride.pow(2) as f64;
            value_count += 2.0 * count_pairs(spec.channel_count) as f64 / spec.stride.pow(2) as f64;
            borders[layer.input] = borders[layer.input].max(layer.kernel_size / 2);
            convolutions.push(convolution);
            specs.push(spec);
        }
        require!(
            weight_count <= MAX_WEIGHT_COUNT,
            Model,
            "the layers have {weight_count} weights with padding; the limit is {MAX_WEIGHT_COUNT}"
        );
        require!(
            operation_count <= MAX_OPERATIONS_PER_PIXEL && value_count <= MAX_VALUES_PER_PIXEL,
            Model,
            "the layers need {operation_count:.0} multiplications and {value_count:.0} values per \
             pixel; the limits are {MAX_OPERATIONS_PER_PIXEL} and {MAX_VALUES_PER_PIXEL}"
        );
        require!(
            (1..=8).contains(&outputs.len())
                && outputs.iter().all(|index| (inputs.len()..specs.len()).contains(index))
                // The memory limits count each tensor once, but each output is copied or decoded.
                && BTreeSet::from_iter(outputs).len() == outputs.len(),
            Model,
            "outputs is {outputs:?}; expected 1 to 8 distinct outputs of layers"
        );
        outputs.iter().for_each(|&index| borders[index] = MAX_BORDER);
        let buffer_indices = assign_buffers(layers, outputs, &specs, &borders);
        Ok(Self { convolutions, specs, borders, buffer_indices, outputs: outputs.to_vec() })
    }

    /// Returns the specification of each output.
    pub fn output_specs(&self) -> Vec<TensorSpec> {
        self.outputs.iter().map(|&index| self.specs[index]).collect()
    }

    /// Runs all layers on `inputs`, whose borders must suffice for the kernels that read them.
    pub fn run(
        &self,
        inputs: &[&Tensor],
        Activations(tensors): &mut Activations,
        executor: &Executor,
    ) -> Result<()> {
        tensors.resize_with(self.convolutions.len(), Tensor::default);
        let mut byte_count = 0;
        for (index, convolution) in self.convolutions.iter().enumerate() {
            let buffer_index = self.buffer_indices[index];
            let mut output = std::mem::take(&mut tensors[buffer_index]);
            let get_tensor = |index: usize| match index.checked_sub(inputs.len()) {
                Some(index) => &tensors[self.buffer_indices[index]],
                None => inputs[index],
            };
            let (layer, spec) = (&convolution.layer, self.specs[inputs.len() + index]);
            let Size { width, height } = get_tensor(layer.input).size();
            let shape = Shape {
                width: width.div_ceil(layer.stride),
                height: height.div_ceil(layer.stride),
                pair_count: count_pairs(spec.channel_count),
                border: self.borders[inputs.len() + index],
            };
            byte_count += shape.count_words() * size_of::<i32>();
            check_byte_count(byte_count)?;
            let shift =
                layer.residual.map_or(0, |it| (self.specs[it].stride / spec.stride).ilog2());
            let residual = (layer.residual.map(get_tensor), shift);
            convolution.run(get_tensor(layer.input), residual, (&mut output, shape), executor)?;
            tensors[buffer_index] = output;
        }
        Ok(())
    }

    /// Returns the output tensors of the last run with `activations`.
    pub fn get_outputs<'a>(&self, activations: &'a Activations) -> Vec<&'a Tensor> {
        let input_count = self.specs.len() - self.convolutions.len();
        let get_output = |index: &usize| &activations.0[self.buffer_indices[index - input_count]];
        self.outputs.iter().map(get_output).collect()
    }
}

/// Returns a buffer index for each of `layers`. A layer overwrites the most recent tensor of its
/// shape that is no longer read, which is likely still in cache.
fn assign_buffers(
    layers: &[Layer],
    outputs: &[usize],
    specs: &[TensorSpec],
    borders: &[usize],
) -> Vec<usize> {
    let input_count = specs.len() - layers.len();
    let (mut buffer_indices, mut stored_tensors) = (Vec::new(), Vec::<usize>::new());
    for (index, tensor) in (input_count..specs.len()).enumerate() {
        let is_reusable = |&earlier: &usize| {
            let reads_earlier = |it: &Layer| it.input == earlier || it.residual == Some(earlier);
            (specs[earlier], borders[earlier]) == (specs[tensor], borders[tensor])
                && !outputs.contains(&earlier)
                && !layers[index..].iter().any(reads_earlier)
        };
        let reused =
            stored_tensors.iter().rposition(is_reusable).map(|it| stored_tensors.remove(it));
        buffer_indices.push(reused.map_or(index, |earlier| buffer_indices[earlier - input_count]));
        stored_tensors.push(tensor);
    }
    buffer_indices
}

/// Fails if `byte_count`, the size of a run's tensors, exceeds `MAX_ACTIVATION_BYTES`.
fn check_byte_count(byte_count: usize) -> Result<()> {
    require!(
        byte_count <= MAX_ACTIVATION_BYTES,
        Input,
        "the network needs over {MAX_ACTIVATION_BYTES} bytes for this image"
    );
    Ok(())
}

/// Returns the specification of the output of `layer`, whose inputs are among `specs`.
fn validate_layer(layer: &Layer, specs: &[TensorSpec]) -> Result<TensorSpec> {
    let &Layer { input, residual, kernel_size, stride, depthwise, .. } = layer;
    require!(
        input < specs.len() && residual.is_none_or(|index| index < specs.len()),
        Model,
        "input or residual is not an earlier tensor"
    );
    let (input, channel_count) = (specs[input], layer.scales.len());
    require!(
        matches!((kernel_size, stride), (1 | 3 | 5, 1 | 2)) && input.stride * stride <= MAX_STRIDE,
        Model,
        "kernel_size is {kernel_size} and stride {stride}; expected 1, 3 or 5, and 1 or 2, up to \
         a total stride of {MAX_STRIDE}"
    );
    require!(
        (IMAGE_SPEC.channel_count + 1..=MAX_CHANNEL_COUNT).contains(&channel_count)
            && layer.biases.len() == channel_count
            && (!depthwise || channel_count == input.channel_count),
        Model,
        "there are {channel_count} scales and {} biases; expected 5 to {MAX_CHANNEL_COUNT} of each, \
         and in a depthwise layer one for each input channel",
        layer.biases.len()
    );
    let inputs_per_tap = if depthwise { 1 } else { input.channel_count };
    let weight_count = channel_count * kernel_size * kernel_size * inputs_per_tap;
    require!(
        layer.weights.len() == weight_count,
        Model,
        "there are {} weights; expected {weight_count}",
        layer.weights.len()
    );
    require!(
        layer.scales.iter().chain(&layer.biases).all(|value| value.abs() <= MAX_PARAMETER),
        Model,
        "a scale or a bias is NaN or over {MAX_PARAMETER} in magnitude"
    );
    let output = TensorSpec { channel_count, stride: input.stride * stride };
    require!(
        residual.map(|index| specs[index]).is_none_or(|spec| {
            spec.channel_count == channel_count && spec.stride >= output.stride
        }),
        Model,
        "the residual has another channel count or a finer stride than the output"
    );
    Ok(output)
}
