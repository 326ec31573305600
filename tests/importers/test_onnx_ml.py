"""What skl2onnx writes for scikit-learn's estimators, against ONNX Runtime."""

import warnings

import numpy as np
import onnx
import pytest
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    cluster,
    compose,
    decomposition,
    discriminant_analysis,
    ensemble,
    feature_selection,
    gaussian_process,
    impute,
    linear_model,
    mixture,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline, make_union

import ingot
from onnx_files import assert_matches_runtime, check_node, one_node, refusal, save
from support import assert_same

noise = np.random.default_rng(0)
X = noise.standard_normal((260, 5), np.float32)
VALUES = X @ noise.standard_normal(5, np.float32) + np.sin(3 * X[:, 0])
TARGETS = {
    "two": np.int64([3, 8])[np.int64(VALUES > 0)],
    "four": np.int64([-1, 2, 5, 7])[np.digitize(VALUES, [-1, 0, 1])],
    "value": VALUES,
    "values": np.stack([VALUES, X[:, 1] * X[:, 2]], 1),
}
HOLES = np.where(noise.random(X.shape) < 0.1, np.nan, X).astype(np.float32)
CODES = np.float32(np.round(abs(X) * 2))
VOTING_TREES = (
    tree.DecisionTreeClassifier,
    ensemble.RandomForestClassifier,
    ensemble.BaggingClassifier,
    ensemble.AdaBoostClassifier,
)
FEW = {"n_estimators": 7}
CLASSES, REAL = ["two", "four"], ["value"]

# The estimator, what it predicts, and its features. All but the first ones wait for --full.
COMMON = [
    (
        make_pipeline(
            impute.SimpleImputer(),
            preprocessing.StandardScaler(),
            linear_model.LogisticRegression(),
        ),
        CLASSES,
        HOLES,
    ),
    (ensemble.RandomForestClassifier(**FEW), CLASSES, X),
    (ensemble.GradientBoostingClassifier(**FEW), CLASSES, X),
    (ensemble.ExtraTreesRegressor(**FEW), ["values"], X),
    (svm.SVC(probability=True), CLASSES, X),
    (svm.SVR(kernel="poly"), REAL, X),
    (
        make_pipeline(preprocessing.OneHotEncoder(handle_unknown="ignore"), linear_model.Ridge()),
        REAL,
        np.int64(CODES),
    ),
    (make_union(preprocessing.Normalizer("max"), preprocessing.Binarizer()), REAL, X),
]
OTHERS = [
    (linear_model.LinearRegression(), ["value", "values"], X),
    (linear_model.RidgeClassifier(), CLASSES, X),
    (linear_model.SGDClassifier(loss="log_loss"), CLASSES, X),
    (linear_model.PoissonRegressor(), ["two"], X),
    (svm.LinearSVC(), CLASSES, X),
    (svm.SVC(kernel="linear"), CLASSES, X),
    (svm.NuSVC(kernel="sigmoid", nu=0.2), CLASSES, X),
    (svm.OneClassSVM(), REAL, X),
    (tree.DecisionTreeClassifier(), CLASSES, X),
    (tree.DecisionTreeRegressor(), REAL, X),
    (tree.DecisionTreeClassifier(), CLASSES, np.int64(CODES)),
    (ensemble.RandomForestRegressor(**FEW), REAL, HOLES),
    (ensemble.RandomForestClassifier(), CLASSES, X),
    (ensemble.GradientBoostingRegressor(), REAL, X),
    (ensemble.AdaBoostClassifier(**FEW), CLASSES, X),
    (ensemble.AdaBoostRegressor(**FEW), REAL, X),
    (ensemble.BaggingClassifier(**FEW), CLASSES, X),
    (ensemble.IsolationForest(**FEW), REAL, X),
    (
        ensemble.VotingClassifier(
            [("a", naive_bayes.GaussianNB()), ("b", linear_model.LogisticRegression())],
            voting="soft",
            flatten_transform=False,
        ),
        CLASSES,
        X,
    ),
    (ensemble.StackingRegressor([("a", svm.SVR()), ("b", linear_model.Lasso())]), REAL, X),
    (calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2), CLASSES, X),
    (multiclass.OneVsRestClassifier(linear_model.LogisticRegression()), CLASSES, X),
    (multioutput.MultiOutputRegressor(svm.LinearSVR()), ["values"], X),
    (naive_bayes.MultinomialNB(), CLASSES, CODES),
    (naive_bayes.BernoulliNB(), CLASSES, X),
    (discriminant_analysis.LinearDiscriminantAnalysis(), CLASSES, X),
    (discriminant_analysis.QuadraticDiscriminantAnalysis(), CLASSES, X),
    (neighbors.KNeighborsClassifier(), CLASSES, X),
    (neighbors.KNeighborsRegressor(weights="distance"), REAL, X),
    (neural_network.MLPClassifier(max_iter=20), CLASSES, X),
    (gaussian_process.GaussianProcessRegressor(alpha=0.1), REAL, np.float64(X)),
    (mixture.GaussianMixture(3), REAL, X),
    (cluster.KMeans(4), REAL, X),
    (impute.KNNImputer(), REAL, HOLES),
    (
        make_pipeline(
            preprocessing.RobustScaler(), preprocessing.PolynomialFeatures(), decomposition.PCA(4)
        ),
        REAL,
        X,
    ),
    (
        make_pipeline(
            preprocessing.MinMaxScaler(),
            feature_selection.SelectKBest(k=3),
            preprocessing.Normalizer(),
        ),
        ["two"],
        X,
    ),
    (make_pipeline(preprocessing.PowerTransformer(), preprocessing.MaxAbsScaler()), REAL, X),
    (preprocessing.KBinsDiscretizer(encode="onehot-dense"), REAL, X),
    (
        preprocessing.OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
        REAL,
        np.int64(CODES),
    ),
    (
        compose.make_column_transformer(
            (preprocessing.StandardScaler(), [0, 3]), remainder="passthrough"
        ),
        REAL,
        X,
    ),
]


def cases(rows, **options):
    for estimator, kinds, features in rows:
        name = type(getattr(estimator, "_final_estimator", estimator)).__name__
        for kind in kinds:
            yield pytest.param(estimator, TARGETS[kind], features, id=f"{name}-{kind}", **options)


def converted(estimator, features, answers, folder):
    np.random.seed(0)  # noqa: NPY002, where scikit-learn draws from
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = to_onnx(
            estimator.fit(features, answers), features[:1], target_opset={"": 18, "ai.onnx.ml": 3}
        )
    return save(model, folder)


@pytest.mark.parametrize(
    "estimator, answers, features", [*cases(COMMON), *cases(OTHERS, marks=pytest.mark.full)]
)
def test_estimator(estimator, answers, features, target, tmp_path):
    path = converted(estimator, features[:200], answers[:200], tmp_path)
    inputs = [(features[200:],), (features[-1:],)]
    if not (isinstance(estimator, VOTING_TREES) and len(set(answers)) == 2):
        assert_matches_runtime(path, inputs, target, bounds={"X_0": 60})
        return
    # For these ONNX Runtime 1.26 gives the first class a negative chance, and wrong labels.
    got = ingot.compile(path, target=target, bounds={"X_0": 60})(features[200:])
    chances = np.float32(estimator.predict_proba(features[200:]))
    assert_same(got, (estimator.predict(features[200:]), chances))


def test_labels_that_are_strings_are_refused(tmp_path):
    names = np.array(["no", "yes"])[np.int64(VALUES > 0)]
    path = converted(linear_model.LogisticRegression(), X, names, tmp_path)
    assert "Train the model on numbers" in refusal(path, "--max", "X_0=1")


def stump(mode="BRANCH_LEQ", missing=0, **changes):
    """Two trees of one test each."""
    return {
        "n_targets": 2,
        "nodes_treeids": [4, 4, 4, 9, 9, 9],
        "nodes_nodeids": [0, 1, 2] * 2,
        "nodes_modes": [mode, "LEAF", "LEAF"] * 2,
        "nodes_featureids": [0, 0, 0, 1, 0, 0],
        "nodes_values": [1.0] * 6,
        "nodes_truenodeids": [1, 0, 0] * 2,
        "nodes_falsenodeids": [2, 0, 0] * 2,
        "nodes_missing_value_tracks_true": [missing] * 6,
        "target_treeids": [4, 4, 4, 4, 9, 9],
        "target_nodeids": [1, 2, 1, 2, 1, 2],
        "target_ids": [0, 0, 1, 1, 0, 1],
        "target_weights": [1.0, 2.0, 16.0, 32.0, 4.0, -8.0],
    } | changes


PAIRS = np.float32([[a, b] for a in (0, 1, 2, np.nan) for b in (0, 1, np.inf, np.nan)])
REGRESSOR = "ai.onnx.ml.TreeEnsembleRegressor"


@pytest.mark.parametrize(
    "mode, missing, function",
    [
        ("LEQ", 1, "SUM"),
        ("LT", 0, "AVERAGE"),
        ("GTE", 0, "MIN"),
        ("GT", 1, "MAX"),
        ("EQ", 0, "SUM"),
        ("NEQ", 0, "SUM"),
    ],
)
def test_each_test_of_a_tree(mode, missing, function, target, tmp_path):
    options = stump(f"BRANCH_{mode}", missing, aggregate_function=function, base_values=[0.5, 3.0])
    check_node(tmp_path, target, REGRESSOR, [PAIRS], **options)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"nodes_truenodeids": [0] * 6}, "leads back to an earlier node"),
        ({"nodes_truenodeids": [7] * 6}, "tree 4 has no node 7"),
        ({"nodes_featureids": [2] * 6}, "tests feature 2, but its input has 2"),
        ({"target_ids": [2] * 6}, "votes for target 2 of 2"),
        ({"nodes_values": [1.0]}, "`nodes_values` has 1 items, but needs 6"),
    ],
)
def test_unsound_trees_are_refused(changes, message, tmp_path):
    assert message in refusal(save(one_node(REGRESSOR, [PAIRS], **stump(**changes)), tmp_path))


def test_a_tree_that_tests_for_a_set(target, tmp_path):
    tensor = onnx.numpy_helper.from_array
    options = {
        "n_targets": 2,
        "tree_roots": [0],
        "nodes_modes": tensor(np.uint8([6, 0])),
        "nodes_featureids": [0, 1],
        "nodes_splits": tensor(np.float32([0, 0.5])),
        "membership_values": tensor(np.float32([0, 2, np.nan])),
        "nodes_truenodeids": [1, 0],
        "nodes_trueleafs": [0, 1],
        "nodes_falsenodeids": [2, 1],
        "nodes_falseleafs": [1, 1],
        "leaf_targetids": [0, 1, 0],
        "leaf_weights": tensor(np.float32([1, 10, 100])),
    }
    check_node(tmp_path, target, "ai.onnx.ml.TreeEnsemble", [PAIRS], **options)
