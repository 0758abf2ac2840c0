//! Export of a model as an XML cascade on which OpenCV classifies every window identically.

use super::THRESHOLD_EPSILON;
use crate::Result;
use crate::error::require;
use crate::features::{Lbp, Rect, SplitRule};
use crate::model::{AnyFeature, FeatureFamily, Model, Stage, Tree, View};

/// The layout of an exported OpenCV cascade. Both layouts can be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XmlLayout {
    /// The layout of `opencv_traincascade`.
    New,
    /// The layout of OpenCV 1, which supports only Haar features.
    Old,
}

impl Model {
    /// Returns the model as XML in `layout`. Fails with the reasons if XML cannot express it.
    pub fn to_xml(&self, layout: XmlLayout) -> Result<String> {
        let view = &self.to_opencv_view()?;
        let is_lbp = view.family() == FeatureFamily::Lbp;
        require!(!is_lbp || layout == XmlLayout::New, Model, "the old layout has no LBP features");
        let writer = Writer { view };
        let cascade = if layout == XmlLayout::New {
            writer.format_new_layout(is_lbp)
        } else {
            writer.format_old_layout()
        };
        Ok(format!("<?xml version=\"1.0\"?>\n{}", format_element("opencv_storage", [cascade])))
    }

    /// Returns the model's only view, with its leaves and exits scaled as in the XML export.
    pub(crate) fn to_opencv_view(&self) -> Result<View> {
        self.validate()?;
        self.clone().into_opencv_view()
    }

    /// Returns [`Self::to_opencv_view`] of a valid model.
    pub(crate) fn into_opencv_view(mut self) -> Result<View> {
        require!(
            self.backbone.is_none(),
            Model,
            "OpenCV cannot run this model: it has a neural network"
        );
        let view = &self.views[0];
        let window_xyxy = [0, 0, view.window.width, view.window.height].map(|edge| edge as f32);
        let family = view.family();
        let reasons: Vec<_> = [
            (
                !matches!(family, FeatureFamily::Lbp | FeatureFamily::Rects),
                "its features are not OpenCV's",
            ),
            (family == FeatureFamily::Rects && !view.opencv, "it accepts windows of low contrast"),
            (self.views.len() > 1, "it has several views"),
            (self.iter_refiners().next().is_some(), "it has reviews"),
            (view.object_xyxy.0 != window_xyxy, "its window has a margin around the object"),
            (view.stages.iter().any(|stage| stage.exits.len() > 1), "its sums run on past exits"),
        ]
        .into_iter()
        .filter_map(|(applies, reason)| applies.then_some(reason))
        .collect();
        require!(
            reasons.is_empty(),
            Model,
            "OpenCV's XML cannot express this model: {}. Train it with target=\"opencv\" (or with \
             -o MODEL.xml), or save it as .json",
            reasons.join("; ")
        );
        // Integer leaves return to about their original scale. A power of two causes no rounding.
        let unit = view.margin_unit.log2().round().exp2() as f32;
        let calibrated_threshold = self.read_calibrated_threshold()?;
        let mut view = View { opencv: true, margin_unit: 1.0, ..self.views.swap_remove(0) };
        for stage in &mut view.stages {
            stage.exits[0].min_sum *= unit;
            stage.trees.iter_mut().flat_map(|tree| &mut tree.leaves).for_each(|leaf| *leaf *= unit);
        }
        if let (Some(threshold), Some(stage)) = (calibrated_threshold, view.stages.last_mut()) {
            stage.exits[0].min_sum = threshold;
        }
        Ok(view)
    }

    /// Returns the last-stage threshold that training calibrated for OpenCV, if any. It replaces
    /// the score threshold, which OpenCV lacks.
    fn read_calibrated_threshold(&self) -> Result<Option<f32>> {
        let record = self.training.get("opencv");
        let Some(value) = record.and_then(|record| record.get("last_stage_threshold")) else {
            return Ok(None);
        };
        let threshold = value.as_f64().map(|number| number as f32);
        require!(
            threshold.is_some_and(|number| number.abs() < 1e30),
            Model,
            "training.opencv.last_stage_threshold is not a number between -1e30 and 1e30"
        );
        Ok(threshold)
    }
}

struct Writer<'a> {
    view: &'a View,
}

impl Writer<'_> {
    fn format_new_layout(&self, is_lbp: bool) -> String {
        let View { window, features, stages, .. } = self.view;
        let max_tree_count = stages.iter().map(|stage| stage.trees.len()).max().unwrap_or(0);
        let stage = |stage: &Stage| {
            let trees = stage.trees.iter().map(|tree| self.format_new_tree(tree));
            format_element(
                "_",
                [
                    format_value("maxWeakCount", stage.trees.len()),
                    format_value("stageThreshold", self.format_threshold(stage)),
                    format_element("weakClassifiers", trees),
                ],
            )
        };
        let category_count = if is_lbp { 256 } else { 0 };
        format_element(
            "cascade type_id=\"opencv-cascade-classifier\"",
            [
                format_value("stageType", "BOOST"),
                format_value("featureType", if is_lbp { "LBP" } else { "HAAR" }),
                format_value("height", window.height),
                format_value("width", window.width),
                format_element("stageParams", [format_value("maxWeakCount", max_tree_count)]),
                format_element(
                    "featureParams",
                    [format_value("maxCatCount", category_count), format_value("featSize", 1)],
                ),
                format_value("stageNum", stages.len()),
                format_element("stages", stages.iter().map(stage)),
                format_element(
                    "features",
                    features.iter().map(|feature| format_feature("_", feature)),
                ),
            ],
        )
    }

    fn format_new_tree(&self, tree: &Tree) -> String {
        let split_count = tree.splits.len() as isize;
        let records = tree.splits.iter().enumerate().map(|(index, split)| {
            let [low, high] = tree
                .get_children(index)
                .map(|node| node as isize)
                .map(|node| if node < split_count { node } else { split_count - node });
            format!("{low} {high} {} {}", split.feature, format_rule(split.rule))
        });
        let leaves = tree.leaves.iter().map(|&leaf| format_float(leaf));
        format_element(
            "_",
            [
                format_value("internalNodes", join_with_spaces(records)),
                format_value("leafValues", join_with_spaces(leaves)),
            ],
        )
    }

    fn format_old_layout(&self) -> String {
        let View { window, stages, .. } = self.view;
        let stages = (-1..).zip(stages).map(|(parent, stage)| {
            format_element(
                "_",
                [
                    format_element(
                        "trees",
                        stage.trees.iter().map(|tree| self.format_old_tree(tree)),
                    ),
                    format_value("stage_threshold", self.format_threshold(stage)),
                    format_value("parent", parent),
                    format_value("next", -1),
                ],
            )
        });
        let size = format_value("size", format!("{} {}", window.width, window.height));
        format_element(
            "cascade type_id=\"opencv-haar-classifier\"",
            [size, format_element("stages", stages)],
        )
    }

    /// Returns the XML of `tree` in the format of `-baseFormatSave`.
    fn format_old_tree(&self, tree: &Tree) -> String {
        let format_branch = |name: &str, node: usize| match node.checked_sub(tree.splits.len()) {
            Some(leaf) => format_value(&format!("{name}_val"), format_float(tree.leaves[leaf])),
            None => format_value(&format!("{name}_node"), node),
        };
        let splits = tree.splits.iter().enumerate().map(|(index, split)| {
            let [low, high] = tree.get_children(index);
            format_element(
                "_",
                [
                    format_feature("feature", &self.view.features[split.feature]),
                    format_value("threshold", format_rule(split.rule)),
                    format_branch("left", low),
                    format_branch("right", high),
                ],
            )
        });
        format_element("_", splits)
    }

    /// Formats the threshold of `stage` so that subtracting `THRESHOLD_EPSILON` gives the exit's
    /// `min_sum` or, if no `f32` does, a value just below it.
    fn format_threshold(&self, stage: &Stage) -> String {
        let min_sum = stage.exits[0].min_sum;
        let guess = (min_sum + THRESHOLD_EPSILON).next_up().next_up();
        let mut candidates = std::iter::successors(Some(guess), |number| Some(number.next_down()));
        format_float(
            candidates
                .find(|number| number - THRESHOLD_EPSILON <= min_sum)
                .expect("they fall without end"),
        )
    }
}

/// Formats an LBP or rectangle `feature` as the element `name`.
fn format_feature(name: &str, feature: &AnyFeature) -> String {
    let format_rect =
        |rect: Rect| join_with_spaces(<[u8; 4]>::from(rect).iter().map(u8::to_string));
    match feature {
        AnyFeature::Lbp(Lbp(cell)) => {
            format_element(name, [format_value("rect", format_rect(*cell))])
        }
        AnyFeature::Rects(rects) => {
            let part = |(rect, weight)| {
                format_value("_", format!("{} {}", format_rect(rect), format_float(weight)))
            };
            let tilted = format_value("tilted", u8::from(rects.is_tilted()));
            format_element(
                name,
                [format_element("rects", rects.weighted_rects().map(part)), tilted],
            )
        }
        _ => unreachable!("the family was checked"),
    }
}

/// Formats `rule` as a threshold, or as the signed 32-bit masks of the low branch's codes.
fn format_rule(rule: SplitRule) -> String {
    match rule {
        SplitRule::AtLeast(threshold) => format_float(threshold),
        SplitRule::InSet(words) => {
            join_with_spaces(words.iter().map(|word| (!word).cast_signed().to_string()))
        }
    }
}

/// Formats `number` losslessly. OpenCV parses a double and narrows it, and treats a number without
/// a decimal point as an integer.
fn format_float(number: f32) -> String {
    if number.fract() == 0.0 { format!("{number}.") } else { format!("{:.16e}", f64::from(number)) }
}

fn join_with_spaces(words: impl Iterator<Item = String>) -> String {
    words.collect::<Vec<_>>().join(" ")
}

/// Returns the one-line element `name` that contains `text`.
fn format_value(name: &str, text: impl std::fmt::Display) -> String {
    format!("<{name}>{text}</{name}>\n")
}

/// Returns an element that contains the indented `children`. `start_tag` is its name, optionally
/// followed by attributes.
fn format_element(start_tag: &str, children: impl IntoIterator<Item = String>) -> String {
    let mut xml = format!("<{start_tag}>\n");
    for child in children {
        xml.extend(child.split_inclusive('\n').flat_map(|line| ["  ", line]));
    }
    xml + "</" + start_tag.split(' ').next().unwrap_or_default() + ">\n"
}
