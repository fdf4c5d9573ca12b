//! What is known of a dispatch before any plan, and its layouts, each of which is worked out once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use aie_ir::dispatch::Dispatch;
use aie_ir::{Error, Expr};

use crate::geometry::Geometry;
use crate::graph::contraction::Contraction;
use crate::graph::{Graph, LoopSet};
use crate::layout::Layout;
use crate::summary::summarize;
use crate::usual::Usual;
use crate::{Options, Plan, limits};

/// The vector loops, and the reduced loops that are padded.
type LayoutKey = (Vec<usize>, LoopSet);

pub struct Analysis {
    pub graph: Graph,
    pub contraction: Option<Contraction>,
    pub macs: Expr,
    pub usual: Usual,
    pub options: Options,
    layouts: RefCell<HashMap<LayoutKey, Result<Rc<Layout>, Error>>>,
}

impl Analysis {
    pub fn of(dispatch: &Dispatch, options: &Options) -> Result<Analysis, Error> {
        limits::check_dispatch(dispatch)?;
        let graph = Graph::of(dispatch)?;
        let rewritten = graph.as_contraction(options);
        limits::check_graph(&graph, rewritten.is_some())?;
        let (graph, contraction) = rewritten.map_or((graph, None), |(graph, contraction)| (graph, Some(contraction)));
        let macs = summarize(dispatch).macs;
        // A product's tiles grow with its rows, so rows that have taken in a batch must not count for more.
        let usual = match contraction {
            Some(_) => Usual::nominal(&graph),
            None => Usual::of(dispatch, &graph, &options.usual_sizes),
        };
        Ok(Analysis { graph, contraction, macs, usual, options: options.clone(), layouts: RefCell::default() })
    }

    /// The outer tiles of a plan whose design is loaded for each launch, if their number is static.
    pub fn passes(&self, plan: &Plan) -> Option<u32> {
        let is_static = self.graph.extents.iter().all(|extent| extent.constant().is_some());
        let layout =
            self.layout(&plan.vector_loops, LoopSet::new()).ok().filter(|_| self.options.switches && is_static)?;
        Some(Geometry { layout: &layout, plan }.executions(0) as u32)
    }

    /// `padded` holds the reduced loops that run past their extents, which may need masks.
    pub fn layout(&self, vector_loops: &[usize], padded: LoopSet) -> Result<Rc<Layout>, Error> {
        let new = |(loops, padded): &LayoutKey| {
            Layout::new(&self.graph, self.contraction.as_ref(), loops, padded, &self.usual, &self.options).map(Rc::new)
        };
        self.layouts.borrow_mut().entry((vector_loops.to_vec(), padded)).or_insert_with_key(new).clone()
    }
}
