"""Published HR@10 and NDCG@10 on MovieLens-1M, under the sampled protocol."""

Figures = tuple[float, float]

# He et al. 2017, at 8, 16, 32 and 64 factors. GMF's are read from a plot.
NCF: dict[str, tuple[Figures, ...]] = {
    "gmf": ((0.643, 0.371), (0.693, 0.415), (0.713, 0.436), (0.705, 0.431)),
    "mlp": ((0.671, 0.399), (0.684, 0.410), (0.692, 0.425), (0.702, 0.426)),
    "neumf": ((0.684, 0.403), (0.707, 0.426), (0.726, 0.445), (0.730, 0.447)),
    "scratch": ((0.688, 0.410), (0.696, 0.420), (0.701, 0.425), (0.705, 0.426)),
}
# The same, MLP-0 to MLP-4 at 8 factors.
DEPTHS: tuple[Figures, ...] = ((0.452, 0.253), (0.628, 0.359), (0.655, 0.383), (0.671, 0.399), (0.678, 0.406))
# BPR and eALS at 64 factors are from He et al. 2018.
BASELINES: dict[str, Figures] = {
    "popularity": (0.454, 0.254),
    "item-knn": (0.623, 0.359),
    "bpr": (0.690, 0.419),
    "als": (0.704, 0.435),
}
# Deng et al. 2019, with 0/1 input.
DMF: Figures = (0.657, 0.376)
