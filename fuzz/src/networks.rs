//! Mutations of a model's networks. A layer's shape fixes its weight count, so an edit of the text
//! alone almost never gives a valid network of another shape.

use cascado_core::Model;
use cascado_core::model::Layer;
use rand::RngExt;
use rand::rngs::SmallRng;
use rand::seq::{IndexedMutRandom, IndexedRandom};

const CHANNEL_COUNTS: [usize; 8] = [5, 6, 7, 8, 16, 31, 32, 33];
const PARAMETERS: [f32; 9] = [0.0, 1e-45, 0.01, 5.0, -5.0, 300.0, -300.0, 1e6, -1e6];

/// Returns the model in `json` with one edit of a network, or `None` unless it is valid and has one.
pub fn mutate_networks(json: &[u8], rng: &mut SmallRng) -> Option<Vec<u8>> {
    let mut model = Model::from_json(json).ok()?;
    let mut networks = vec![&mut model.backbone.as_mut()?.layers];
    networks.extend(model.dense_proposer.as_mut().map(|proposer| &mut proposer.layers));
    networks.extend(model.heads.iter_mut().map(|head| &mut head.layers));
    mutate_layers(networks.choose_mut(rng)?, rng);
    if let Some(head) = model.heads.choose_mut(rng).filter(|_| rng.random_bool(0.2)) {
        *head.grid_sizes.choose_mut(rng)? = rng.random_range(0..4);
    }
    if rng.random_bool(0.1) {
        model.heads.extend(model.heads.last().cloned());
    }
    resize_all_weights(&mut model, rng)?;
    Some(model.to_json().into_bytes())
}

/// Changes one field of one of `layers`, or repeats the layer.
fn mutate_layers(layers: &mut Vec<Layer>, rng: &mut SmallRng) {
    let (index, parameter) = (rng.random_range(0..layers.len()), *PARAMETERS.choose(rng).unwrap());
    let (layer, tensor) = (&mut layers[index], rng.random_range(0..index + 3));
    match rng.random_range(0..12) {
        0 => layer.input = tensor,
        1 => layer.residual = layer.residual.xor(Some(tensor)),
        2 => layer.kernel_size = 2 * rng.random_range(0..3) + 1,
        3 => layer.stride = 3 - layer.stride,
        4 => layer.depthwise ^= true,
        5 => layer.relu ^= true,
        6 => {
            let channel_count = *CHANNEL_COUNTS.choose(rng).unwrap();
            layer.scales.resize(channel_count, 0.01);
            layer.biases.resize(channel_count, 0.0);
        }
        7 => layer.weights.fill(*[i8::MIN, 0, i8::MAX, rng.random()].choose(rng).unwrap()),
        8 => layer.scales.fill(parameter),
        9 => layer.biases.fill(parameter),
        10 => *layer.biases.choose_mut(rng).unwrap() = parameter,
        _ => layers.insert(index, layers[index].clone()),
    }
}

/// Gives each layer of `model` the weight count of its shape. Returns `None` for an invalid index.
fn resize_all_weights(model: &mut Model, rng: &mut SmallRng) -> Option<()> {
    let backbone = model.backbone.as_mut()?;
    let counts = resize_weights(&mut backbone.layers, vec![4], rng)?;
    let map_counts = Vec::from_iter(backbone.outputs.iter().map(|&index| counts[index]));
    if let Some(proposer) = &mut model.dense_proposer {
        let inputs = &map_counts[..proposer.map_count.unwrap_or(map_counts.len())];
        resize_weights(&mut proposer.layers, inputs.to_vec(), rng)?;
    }
    for head in &mut model.heads {
        let maps = head.grid_sizes.iter().zip(&map_counts);
        let count: usize = maps.map(|(size, count)| size * size * count.next_multiple_of(32)).sum();
        resize_weights(&mut head.layers, vec![count + 32], rng)?;
    }
    Some(())
}

/// Resizes the weights of `layers`, whose inputs have `channel_counts`, and returns the channel
/// counts of all tensors.
fn resize_weights(
    layers: &mut [Layer],
    mut channel_counts: Vec<usize>,
    rng: &mut SmallRng,
) -> Option<Vec<usize>> {
    for layer in layers {
        let input_count = if layer.depthwise { 1 } else { *channel_counts.get(layer.input)? };
        let weight_count = layer.scales.len() * layer.kernel_size.pow(2) * input_count;
        layer.weights.resize_with(weight_count, || rng.random());
        channel_counts.push(layer.scales.len());
    }
    Some(channel_counts)
}
