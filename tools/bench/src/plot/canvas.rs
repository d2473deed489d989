//! What every plot has: a white page of its own, a title, a legend, and each series' look.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Plot;

pub type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
pub const FAINT_INK: RGBColor = RGBColor(0x59, 0x63, 0x6e);
pub const GRID: RGBColor = RGBColor(0xe1, 0xe5, 0xea);
/// Okabe and Ito's colours for every kind of colour vision, with grey for their yellow, which is
/// too pale on white.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xd5, 0x5e, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0x00, 0x00, 0x00),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x56, 0xb4, 0xe9),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x80, 0x80, 0x80),
];
/// The corners of the marks, which tell series apart without colour.
const SHAPES: [&[(i32, i32)]; 4] = [
    &[(-3, -3), (3, -3), (3, 3), (-3, 3)],
    &[(0, -5), (4, 3), (-4, 3)],
    &[(0, -5), (5, 0), (0, 5), (-5, 0)],
    &[(0, 5), (4, -3), (-4, -3)],
];
pub const MARGIN: i32 = 16;
pub const TEXT_SIZE: i32 = 13;
const TITLE_SIZE: i32 = 16;
const ROW_HEIGHT: i32 = 20;
const KEY_WIDTH: i32 = 32;

pub fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

pub fn mark(area: &Area, series: usize, (x, y): (i32, i32)) -> Drawn {
    // Each round of the colours pairs them with other marks.
    let number = series + series / COLOURS.len();
    let shape = SHAPES[number % SHAPES.len()];
    let corners: Vec<_> = shape.iter().map(|(dx, dy)| (x + dx, y + dy)).collect();
    let is_hollow = number / SHAPES.len() % 2 == 1;
    let fill = if is_hollow { WHITE } else { colour(series) };
    area.draw(&Polygon::new(corners.clone(), fill))?;
    area.draw(&PathElement::new(
        [&corners, &corners[..1]].concat(),
        colour(series),
    ))
}

pub fn font(size: i32, colour: RGBColor) -> TextStyle<'static> {
    // plotters divides a size by this on its way into the SVG.
    ("sans-serif", f64::from(size) * 1.24)
        .into_font()
        .color(&colour)
}

/// Writes from `at`, which is level with the middle of the text.
pub fn write(area: &Area, text: &str, style: TextStyle, at: (i32, i32)) -> Drawn {
    area.draw_text(text, &style.pos(Pos::new(HPos::Left, VPos::Center)), at)
}

/// The viewer chooses the font, so this is a guess on the wide side.
pub fn text_width(text: &str, size: i32) -> i32 {
    let percent = |letter| match letter {
        ' ' | ',' | '.' | ':' | 'i' | 'l' | 'j' | 't' | 'f' | 'r' | '/' => 38,
        'm' | 'w' | 'M' | 'W' | '\u{1100}'.. => 100,
        'A'..='Z' => 74,
        _ => 63,
    };
    text.chars().map(percent).sum::<i32>() * size / 100
}

/// `text` without what XML forbids, and without its middle if it is too wide. Labels often differ
/// only in their ends. plotters escapes the rest.
pub fn fit(text: &str, size: i32, width: i32) -> String {
    let is_allowed =
        |letter: char| !letter.is_control() && !matches!(letter, '\u{fffe}' | '\u{ffff}');
    let letters: Vec<char> = (text.chars().map(|c| if is_allowed(c) { c } else { ' ' })).collect();
    let whole: String = letters.iter().collect();
    let longest = letters.len().min(width.max(0) as usize) / 2;
    let cuts = (0..longest).rev().map(|kept| {
        let (head, tail) = (&letters[..kept], &letters[letters.len() - kept..]);
        head.iter().chain(&['…']).chain(tail).collect()
    });
    let mut texts = [whole].into_iter().chain(cuts);
    texts
        .find(|text| text_width(text, size) <= width)
        .unwrap_or_default()
}

/// Breaks `text` into lines at its spaces.
fn wrap(text: &str, size: i32, width: i32) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if text_width(&format!("{line} {word}"), size) <= width => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.into()),
        }
    }
    lines.iter().map(|line| fit(line, size, width)).collect()
}

impl Plot {
    /// The whole SVG. `body` draws on what is below the heading, and `legend` names series by number.
    pub(super) fn render(
        &self,
        legend: &[(usize, &str)],
        body_height: i32,
        body: impl FnOnce(&Area) -> Drawn,
    ) -> String {
        let room = self.width - 2 * MARGIN;
        let mut texts = Vec::new();
        let mut y = MARGIN - ROW_HEIGHT / 2;
        for (text, size, ink) in [
            (&self.title, TITLE_SIZE, INK),
            (&self.note, TEXT_SIZE, FAINT_INK),
        ] {
            for line in wrap(text, size, room) {
                y += ROW_HEIGHT;
                texts.push((line, font(size, ink), (MARGIN, y)));
            }
        }
        y += 4;
        let (mut keys, mut x) = (Vec::new(), self.width);
        for &(series, name) in legend {
            let name = fit(name, TEXT_SIZE, room - KEY_WIDTH);
            let width = KEY_WIDTH + text_width(&name, TEXT_SIZE);
            if x + width > MARGIN + room {
                (x, y) = (MARGIN, y + ROW_HEIGHT);
            }
            keys.push((series, x, y));
            texts.push((name, font(TEXT_SIZE, INK), (x + KEY_WIDTH, y)));
            x += width + MARGIN;
        }
        let top = y + MARGIN;
        let draw = |page: Area| {
            page.fill(&WHITE)?;
            for (text, style, at) in texts {
                write(&page, &text, style, at)?;
            }
            for (series, x, y) in keys {
                let style = colour(series).stroke_width(2);
                page.draw(&PathElement::new([(x, y), (x + 26, y)], style))?;
                mark(&page, series, (x + 13, y))?;
            }
            body(&page.split_vertically(top).1)?;
            page.present()
        };
        let mut svg = String::new();
        let size = (self.width as u32, (top + body_height) as u32);
        draw(SVGBackend::with_string(&mut svg, size).into_drawing_area())
            .expect("drawing into a string cannot fail");
        svg
    }
}
