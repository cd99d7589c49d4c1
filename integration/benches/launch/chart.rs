//! Draws the ratios to the peers.

const PATH: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/performance.svg");
const LEFT: f64 = 250.0;
const ROW: f64 = 26.0;
/// The width of a ratio of 1.
const SCALE: f64 = 280.0;

pub struct Bar {
    pub work: &'static str,
    pub peer: &'static str,
    pub ratio: f64,
    pub target: f64,
}

pub fn write(bars: &[Bar]) {
    let widest = bars.iter().map(|bar| bar.ratio).fold(1.0, f64::max);
    let width = LEFT + widest * SCALE + 150.0;
    let height = ROW * (bars.len() as f64 + 2.0);
    let mut svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
<text x="10" y="20" font-weight="bold">rlaunch's time as a share of a peer's. Shorter is faster, and the black mark is the target.</text>
"#
    );
    for (row, Bar { work, peer, ratio, target }) in (0..).zip(bars) {
        let top = ROW * (f64::from(row) + 1.5);
        let length = ratio * SCALE;
        let mark = LEFT + target * SCALE;
        let baseline = top + 14.0;
        let colour = if ratio <= target { "#3b7dbf" } else { "#d9822b" };
        let work = work.replace('`', "");
        let end = LEFT - 8.0;
        let label = LEFT + widest * SCALE + 10.0;
        svg += &format!(
            r#"<text x="{end}" y="{baseline}" text-anchor="end">{work}</text>
<rect x="{LEFT}" y="{top}" width="{length:.0}" height="18" fill="{colour}"/>
<path d="M{mark:.0} {top}v18" stroke="black" stroke-width="2"/>
<text x="{label:.0}" y="{baseline}">{ratio:.2} x {peer}</text>
"#
        );
    }
    std::fs::write(PATH, svg + "</svg>\n").unwrap();
    println!("\nThe chart is in {PATH}");
}
