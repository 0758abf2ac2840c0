//! Tuple conversion of block features.

use super::Projection;
use crate::features::TupleFeature;

impl<const N: usize> TupleFeature for Projection<N> {
    /// The block's `(x, y, width, height)`, and the weights as two's complement bytes.
    type Tuple = ((u8, u8, u8, u8), Vec<u8>);

    fn from_tuple((block, weights): Self::Tuple) -> Result<Self, String> {
        let weights =
            <[u8; N]>::try_from(weights).map_err(|_| format!("a block needs {N} weights"))?;
        Ok(Self { block: <[u8; 4]>::from(block).into(), weights: weights.map(u8::cast_signed) })
    }

    fn to_tuple(self) -> Self::Tuple {
        (<[u8; 4]>::from(self.block).into(), self.weights.map(i8::cast_unsigned).into())
    }
}
