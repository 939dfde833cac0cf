//! The charts of a page, in their sections.

use super::chart::Chart;

pub struct Section {
    pub heading: &'static str,
    pub charts: Vec<Chart>,
}

pub struct Charts {
    /// The chart beside the result.
    pub main: Option<Chart>,
    /// The sections, in page order.
    pub sections: Vec<Section>,
}

impl Charts {
    /// If `main` is None, the first chart of the sections becomes the main chart.
    pub fn new(main: Option<Chart>, mut sections: Vec<Section>) -> Self {
        let first = || {
            Some(sections.iter_mut().find(|section| !section.charts.is_empty())?.charts.remove(0))
        };
        let main = main.or_else(first);
        Self { main, ..Self::without_main(sections) }
    }

    pub fn without_main(mut sections: Vec<Section>) -> Self {
        sections.retain(|section| !section.charts.is_empty());
        Self { main: None, sections }
    }

    /// All the charts, in page order.
    pub fn all(&self) -> impl Iterator<Item = &Chart> {
        self.main.iter().chain(self.sections.iter().flat_map(|section| &section.charts))
    }
}
