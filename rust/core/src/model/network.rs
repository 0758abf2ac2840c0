//! The parts of a model that are neural networks.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::Size;

/// A convolution with 8-bit weights. A fully connected layer has a `kernel_size` of 1.
///
/// The tensors of a network are numbered: first its inputs, and then the output of each layer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Layer {
    /// The index of the tensor that is convolved, with zero padding.
    pub input: usize,
    /// The index of a tensor that is added before the activation. A coarser one is upsampled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub residual: Option<usize>,
    /// 1, 3 or 5.
    pub kernel_size: usize,
    /// 1 or 2.
    pub stride: usize,
    /// Whether each output channel reads only the input channel of the same index.
    pub depthwise: bool,
    /// Whether negative outputs become zero.
    pub relu: bool,
    /// In the order (output channel, y, x, input channel). The file holds them in Base64.
    #[serde(with = "base64_weights")]
    pub weights: Vec<i8>,
    /// For each output channel, the value of a weight of 1.
    pub scales: Vec<f32>,
    /// For each output channel, the constant that is added.
    pub biases: Vec<f32>,
}

/// A frozen network that turns an image into feature maps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backbone {
    /// The origin and the license of the weights.
    pub notice: String,
    /// Tensor 0 has the channels Y, Cb and Cr, from -4 to 4, and a channel of ones.
    pub layers: Vec<Layer>,
    /// The indices of the tensors that are the feature maps.
    pub outputs: Vec<usize>,
}

impl Backbone {
    /// Returns the backbone with only the maps whose index `is_selected`, and the layers that those
    /// need. `self` must be valid.
    pub(crate) fn select_maps(&self, is_selected: impl Fn(usize) -> bool) -> Self {
        let maps = self.outputs.iter().enumerate().filter(|&(index, _)| is_selected(index));
        let outputs = Vec::from_iter(maps.map(|(_, &tensor)| tensor));
        let mut tensors = BTreeSet::from_iter(outputs.iter().copied().chain([0]));
        for (index, layer) in self.layers.iter().enumerate().rev() {
            if tensors.contains(&(index + 1)) {
                tensors.extend([layer.input].into_iter().chain(layer.residual));
            }
        }
        let renumber = |tensor: usize| tensors.range(..tensor).count();
        let layers = tensors.range(1..).map(|tensor| &self.layers[tensor - 1]).map(|layer| Layer {
            input: renumber(layer.input),
            residual: layer.residual.map(renumber),
            ..layer.clone()
        });
        let outputs = outputs.into_iter().map(renumber).collect();
        Self { notice: String::new(), layers: layers.collect(), outputs }
    }
}

/// The levels on which a dense proposer runs, if objects may have any size relative to the image.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScalePyramid {
    /// The smallest object that the network finds, in pixels of a level.
    pub object: Size,
    /// The ratio of consecutive levels' scales, which is the range of sizes that one level covers.
    pub scale_step: f64,
}

/// Proposes a box at each cell of the backbone's feature maps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DenseProposer {
    /// Images are resized to the square of this many pixels in area.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub input_size: Option<f64>,
    /// The alternative to `input_size`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pyramid: Option<ScalePyramid>,
    /// If given, only this many feature maps of the whole image are computed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub map_count: Option<usize>,
    /// The inputs are the feature maps.
    pub layers: Vec<Layer>,
    /// The indices of tensors with five channels: the logit of the objectness, and the logarithms
    /// of the distances, in cells, from the cell's center to the left, top, right and bottom edge.
    pub outputs: Vec<usize>,
    /// The minimum objectness of a proposal.
    pub min_score: f32,
}

mod base64_weights {
    use base64::prelude::*;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(weights: &[i8], serializer: S) -> Result<S::Ok, S::Error> {
        let bytes: Vec<u8> = weights.iter().map(|weight| weight.cast_unsigned()).collect();
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<i8>, D::Error> {
        let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
        Ok(bytes.map_err(D::Error::custom)?.into_iter().map(u8::cast_signed).collect())
    }
}
