//! Tests of the limit on the number of hits per image.

use cascado_core::Executor;
use cascado_core::detect::BestHits;
use cascado_core::image::{ColorOrder, Image, Pyramid};
use cascado_core::model::View;
use cascado_core::scan::{Grid, Hit, Scanner};

use crate::generators::{make_executors, make_model, make_rgb_image, make_rng};

#[test]
fn best_hits_match_full_sort_at_any_thread_count() {
    // Different units make the order of the margins differ from that of the sums.
    let view = make_model(0).views.remove(0);
    let views = [view.clone(), View { margin_unit: 3.0, ..view }];
    let (serial, pixels) =
        (Executor::serial().unwrap(), make_rgb_image(400, 300, &mut make_rng(0)));
    let image = Image::new(pixels.view(), ColorOrder::Rgb, false, &serial).unwrap();
    let grid = Grid::new(&views[0], image.size(), 3.0, None, None).unwrap();
    let pyramid = Pyramid::new(image, grid.max_scale(), &serial).unwrap();
    let scanner = Scanner::new(&views).unwrap();

    let mut ranked = scanner.scan_grid(&pyramid, &grid, Vec::new, &serial).unwrap().concat();
    let compute_margin = |hit: &Hit| views[usize::from(hit.view)].compute_margin(hit.sum);
    ranked.sort_by_key(Hit::scan_order);
    ranked.sort_by(|a, b| compute_margin(b).total_cmp(&compute_margin(a)));
    let is_tie =
        |&count: &usize| compute_margin(&ranked[count - 1]) == compute_margin(&ranked[count]);
    let count_within_tie = (50..ranked.len()).find(is_tie).unwrap();

    for max_count in [0, 1, count_within_tie, ranked.len() / 2, ranked.len(), ranked.len() + 1] {
        let mut expected = ranked[..max_count.min(ranked.len())].to_vec();
        expected.sort_by_key(Hit::scan_order);
        for executor in make_executors() {
            let sinks =
                scanner.scan_grid(&pyramid, &grid, || BestHits::new(&views, max_count), &executor);
            assert!(BestHits::merge_sinks(sinks.unwrap()) == expected, "max_count is {max_count}");
        }
    }
}
