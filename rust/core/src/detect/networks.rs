//! Compiles the backbone and the dense proposer of a model, which also validates them.

use std::sync::Arc;

use super::dense_scales::{FixedSizeProposer, PyramidProposer};
use super::{DenseProposer, Proposer};
use crate::error::require;
use crate::model::{self, Backbone, add_error_context};
use crate::network::FeatureExtractor;
use crate::{Model, Result};

/// The parts of a model that its refiners may depend on.
pub(crate) struct Networks<'a> {
    /// The whole backbone, which is valid.
    pub backbone: Option<&'a Backbone>,
    /// The part of it that runs on the whole image, if the proposer has an `input_size`.
    pub image_extractor: Option<Arc<FeatureExtractor>>,
    pub proposer: Option<Box<dyn Proposer>>,
    pub class_count: usize,
}

impl<'a> Networks<'a> {
    /// Returns the networks of `model`, or an error that names the invalid one.
    pub fn new(model: &'a Model) -> Result<Self> {
        let class_count = model.classes.len().max(1);
        require!(
            class_count == 1 || model.iter_refiners().any(|refiner| refiner.predicts_classes()),
            Model,
            "a model with several classes needs a head"
        );
        let needs_backbone = model.dense_proposer.is_some()
            || model.iter_refiners().any(|refiner| refiner.reads_backbone());
        require!(
            needs_backbone == model.backbone.is_some(),
            Model,
            "a model must have a backbone if, and only if, it has a dense proposer or a head"
        );
        let mut networks =
            Self { backbone: None, image_extractor: None, proposer: None, class_count };
        let Some(backbone) = &model.backbone else { return Ok(networks) };
        add_error_context("backbone", FeatureExtractor::new(backbone))?;
        networks.backbone = Some(backbone);
        if let Some(proposer) = &model.dense_proposer {
            add_error_context("dense_proposer", networks.add_proposer(proposer, backbone))?;
        }
        Ok(networks)
    }

    fn add_proposer(&mut self, stored: &model::DenseProposer, backbone: &Backbone) -> Result<()> {
        let (total_count, map_count) = (backbone.outputs.len(), stored.map_count);
        let map_count = map_count.unwrap_or(total_count);
        require!(
            (1..=total_count).contains(&map_count),
            Model,
            "map_count is {map_count}; expected 1 to {total_count}"
        );
        let extractor =
            Arc::new(FeatureExtractor::new(&backbone.select_maps(|it| it < map_count))?);
        let proposer = DenseProposer::new(stored, &extractor.output_specs())?;
        self.proposer = Some(match (stored.pyramid, stored.input_size) {
            (Some(pyramid), _) => Box::new(PyramidProposer { proposer, extractor, pyramid }),
            (None, input_size) => {
                self.image_extractor = Some(extractor);
                Box::new(FixedSizeProposer { proposer, input_size: input_size.expect("validated") })
            }
        });
        Ok(())
    }
}
