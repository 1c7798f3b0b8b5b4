//! The comparisons as bars, in SVG.

use crate::cpu::Comparison;

const WIDTH: f64 = 760.0;
const BARS_START: f64 = 270.0;
const BARS_WIDTH: f64 = 430.0;
const ROW: f64 = 20.0;

/// Each bar is a median, with a line for the range.
pub fn draw(comparisons: &[Comparison]) -> String {
    let all = comparisons.iter().flat_map(|each| &each.costs);
    let scale = BARS_WIDTH
        / all
            .map(|(_, costs)| costs.quantile(1.0))
            .fold(0.0, f64::max);
    let text = |x: f64, y: f64, style: &str, text: &str| {
        format!("<text x='{x:.0}' y='{}'{style}>{text}</text>\n", y + 12.0)
    };
    let bold = " font-weight='bold'";
    let (mut body, mut y) = (
        text(10.0, 10.0, bold, "µs of CPU per query: less is better"),
        20.0,
    );
    for comparison in comparisons {
        y += ROW;
        body += &text(10.0, y, bold, comparison.title);
        for (index, (name, costs)) in comparison.costs.iter().enumerate() {
            let [low, median, high] =
                [0.0, 0.5, 1.0].map(|share| BARS_START + costs.quantile(share) * scale);
            let (width, colour) = (
                median - BARS_START,
                if index == 0 { "#0a6ebd" } else { "#a9b1ba" },
            );
            body += &text(BARS_START - 8.0, y, " text-anchor='end'", name);
            body += &format!(
                "<rect x='{BARS_START}' y='{y}' width='{width:.1}' height='16' fill='{colour}'/>\n"
            );
            body += &format!(
                "<path d='M{low:.1} {}H{high:.1}' stroke='#222'/>\n",
                y + 8.0
            );
            body += &text(high + 6.0, y, "", &format!("{:.1}", costs.median()));
            y += ROW;
        }
    }
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{WIDTH}' height='{}' font-family='sans-serif' font-size='12'>\n\
         <rect width='100%' height='100%' fill='#fff'/>\n{body}</svg>\n",
        y + 10.0
    )
}
