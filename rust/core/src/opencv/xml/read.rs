//! Parsing of OpenCV's old and new XML layouts.

use super::THRESHOLD_EPSILON;
use super::element::{Document, Element};
use crate::error::require;
use crate::features::{Lbp, Rect, Rects, SplitRule};
use crate::model::check_size_and_strip_bom;
use crate::model::{AnyFeature, Calibration, Exit, Model, Split, Stage, Suppression, Tree, View};
use crate::{BoxXyxy, Error, Result, Size};

/// OpenCV's default scale factor.
const SCALE_FACTOR: f64 = 1.1;

/// XML files have no calibration. For OpenCV's face cascades, this curve crosses 0.5 near the
/// operating point of the default `minNeighbors` of 3.
const CALIBRATION: Calibration = Calibration { slope: 2.0, intercept: -3.4 };

impl Model {
    /// Parses and validates the OpenCV cascade in `xml`. `label` names the object that it detects.
    pub fn from_xml(xml: &[u8], label: &str) -> Result<Self> {
        require!(!xml.starts_with(b"\x1f\x8b"), Model, "is compressed; unpack it with gunzip");
        let text = String::from_utf8_lossy(check_size_and_strip_bom(xml)?);
        let document = Document::parse(&text)?;
        let root = document.root();
        let cascade = root.children().next().filter(|_| root.name() == "opencv_storage");
        let cascade =
            cascade.filter(|cascade| cascade.find_child("stages").is_some()).ok_or_else(|| {
                Error::Model(
                    "not an OpenCV cascade: expected <opencv_storage> around one with <stages>"
                        .into(),
                )
            })?;
        let ([width, height], features, stages) = if cascade.find_child("size").is_some() {
            parse_old_layout(cascade)?
        } else {
            parse_new_layout(cascade)?
        };
        require!(!stages.is_empty(), Model, "there are no stages");
        let window = Size {
            width: to_integer("the width", width)?,
            height: to_integer("the height", height)?,
        };
        let view = View {
            window,
            color: false,
            object_xyxy: BoxXyxy([0.0, 0.0, width as f32, height as f32]),
            refinement_xyxy: [0.0; 4],
            overhang: None,
            mirror: false,
            margin_unit: 1.0,
            opencv: true,
            features,
            stages,
        };
        view.validate()?;
        Ok(Self {
            label: label.into(),
            scales_per_octave: 1.0 / SCALE_FACTOR.log2(),
            grouping: Suppression {
                margin_power: 1,
                min_iou: 0.3,
                max_share_inside: 0.65,
                max_share_covered: None,
            },
            calibration: CALIBRATION,
            threshold: 0.5,
            views: vec![view],
            ..Default::default()
        })
    }
}

/// The window's `[width, height]`, the features and the stages.
type CascadeParts = ([f64; 2], Vec<AnyFeature>, Vec<Stage>);

/// Parses a `cascade` element in the layout of `opencv_traincascade`.
fn parse_new_layout(cascade: Element) -> Result<CascadeParts> {
    let get_text = |name| cascade.get_child(name).map(|child| child.text().trim_matches('"'));
    let (stage_type, feature_type) = (get_text("stageType")?, get_text("featureType")?);
    require!(stage_type == "BOOST", Model, "stageType is {stage_type:.20}; expected BOOST");
    require!(
        ["HAAR", "LBP"].contains(&feature_type),
        Model,
        "featureType is {feature_type:.20}; like OpenCV, cascado runs only HAAR and LBP"
    );
    let is_lbp = feature_type == "LBP";
    let features =
        cascade.get_child("features")?.parse_children("feature", |feature| match is_lbp {
            true => Ok(AnyFeature::Lbp(Lbp(parse_rect(
                &feature.get_child("rect")?.parse_array::<4>()?,
            )?))),
            false => parse_haar_feature(feature),
        })?;
    let mut stages = cascade.get_child("stages")?.parse_children("stage", |element| {
        let trees = element
            .get_child("weakClassifiers")?
            .parse_children("tree", |tree| parse_new_tree(tree, is_lbp))?;
        Ok(build_stage(trees, element.parse_child_number("stageThreshold")?))
    })?;
    let size = [cascade.parse_child_number("width")?, cascade.parse_child_number("height")?];
    // If all trees are stumps, OpenCV reads the leaves in order and ignores the child indices.
    if stages.iter().flat_map(|stage| &stage.trees).all(|tree| tree.splits.len() == 1) {
        for tree in stages.iter_mut().flat_map(|stage| &mut stage.trees) {
            tree.children
                .take_if(|children| children[0].iter().all(|child| (1..3).contains(child)));
        }
    }
    Ok((size, features, stages))
}

/// Parses a `tree` in the new layout, where a child index of 0 or less is a negated leaf index.
fn parse_new_tree(tree: Element, is_lbp: bool) -> Result<Tree> {
    let (mut numbers, record_len) = (Vec::with_capacity(12), if is_lbp { 11 } else { 4 });
    tree.get_child("internalNodes")?.visit_numbers(|number| numbers.push(number))?;
    require!(
        numbers.len() % record_len == 0,
        Model,
        "<internalNodes> holds {} numbers; expected {record_len} for each split",
        numbers.len()
    );
    let split_count = numbers.len() / record_len;
    let to_node_index = |number: f64| match to_integer::<i32>("a child", number)? {
        leaf @ ..=0 => Ok(split_count + leaf.unsigned_abs() as usize),
        split => validate_split_index(split as usize, split_count),
    };
    let (mut splits, mut children) =
        (Vec::with_capacity(split_count), Vec::with_capacity(split_count));
    for record in numbers.chunks(record_len) {
        let rule = if is_lbp {
            // The file lists the codes of the left (low) branch, and `InSet` those of the high one.
            let mut words = [0; 8];
            for (word, &number) in words.iter_mut().zip(&record[3..]) {
                let unsigned = if number < 0.0 { number + 2_f64.powi(32) } else { number };
                *word = !to_integer::<u32>("a set of codes", unsigned)?;
            }
            SplitRule::InSet(words)
        } else {
            SplitRule::AtLeast(record[3] as f32)
        };
        splits.push(Split { feature: to_integer("a feature's number", record[2])?, rule });
        children.push([to_node_index(record[0])?, to_node_index(record[1])?]);
    }
    let mut leaves = Vec::with_capacity(split_count + 1);
    tree.get_child("leafValues")?.visit_numbers(|leaf| leaves.push(leaf as f32))?;
    Ok(Tree { splits, children: Some(children), leaves })
}

/// Parses a `cascade` element in the layout of OpenCV 1, where each split contains its feature. As
/// in OpenCV, a tree of stages is read as a linear chain.
fn parse_old_layout(cascade: Element) -> Result<CascadeParts> {
    let mut features = Vec::new();
    let stages = cascade.get_child("stages")?.parse_children("stage", |element| {
        let trees = element
            .get_child("trees")?
            .parse_children("tree", |tree| parse_old_tree(tree, &mut features))?;
        Ok(build_stage(trees, element.parse_child_number("stage_threshold")?))
    })?;
    Ok((cascade.get_child("size")?.parse_array()?, features, stages))
}

/// Parses a `tree` in the old layout, and appends the feature of each split to `features`.
fn parse_old_tree(tree: Element, features: &mut Vec<AnyFeature>) -> Result<Tree> {
    let (split_count, mut leaves, mut children) = (tree.children().count(), Vec::new(), Vec::new());
    let splits = tree.parse_children("split", |split| {
        let mut parse_branch = |node: &str, leaf: &str| {
            if split.find_child(node).is_some() {
                return validate_split_index(
                    to_integer("a child", split.parse_child_number(node)?)?,
                    split_count,
                );
            }
            leaves.push(split.parse_child_number(leaf)? as f32);
            Ok(split_count + leaves.len() - 1)
        };
        children.push([
            parse_branch("left_node", "left_val")?,
            parse_branch("right_node", "right_val")?,
        ]);
        features.push(parse_haar_feature(split.get_child("feature")?)?);
        let rule = SplitRule::AtLeast(split.parse_child_number("threshold")? as f32);
        Ok(Split { feature: features.len() - 1, rule })
    })?;
    Ok(Tree { splits, children: Some(children), leaves })
}

fn validate_split_index(split: usize, split_count: usize) -> Result<usize> {
    require!(
        split < split_count,
        Model,
        "a child is split {split}, but there are only {split_count}"
    );
    Ok(split)
}

/// Returns a stage of `trees` with one exit, at the file's `threshold` minus `THRESHOLD_EPSILON`.
fn build_stage(trees: Vec<Tree>, threshold: f64) -> Stage {
    let exit = Exit { tree_count: trees.len(), min_sum: threshold as f32 - THRESHOLD_EPSILON };
    Stage { exits: if trees.is_empty() { vec![] } else { vec![exit] }, trees }
}

/// Parses the weighted rectangles and the `tilted` flag of `feature`.
fn parse_haar_feature(feature: Element) -> Result<AnyFeature> {
    let mut parts = feature.get_child("rects")?.parse_children("rectangle", |part| {
        let numbers = part.parse_array::<5>()?;
        Ok((parse_rect(&numbers)?, numbers[4] as f32))
    })?;
    // Some writers pad the list to three.
    parts.pop_if(|last| *last == (Rect::default(), 0.0));
    let tilted =
        feature.find_child("tilted").is_some() && feature.parse_child_number("tilted")? != 0.0;
    Rects::new(&parts, tilted).map(AnyFeature::Rects).map_err(Error::Model)
}

fn parse_rect(numbers: &[f64]) -> Result<Rect> {
    Ok(Rect {
        x: to_integer("x", numbers[0])?,
        y: to_integer("y", numbers[1])?,
        width: to_integer("the width", numbers[2])?,
        height: to_integer("the height", numbers[3])?,
    })
}

/// Returns `number` as a `T`. Fails, naming it `name`, if it is fractional or out of range.
fn to_integer<T: TryFrom<i64>>(name: &str, number: f64) -> Result<T> {
    let integer = T::try_from(number as i64).ok().filter(|_| number as i64 as f64 == number);
    integer.ok_or_else(|| Error::Model(format!("{name} is {number:?}, which is out of range")))
}
