"""Caffe2's regression loss layers with their gradients, written once for Caffe2 and opcompiler."""


def huber(net, prediction, label):
    delta = net.StopGradient(net.ConstantFill(label, "delta", value=1.0), "fixed_delta")
    error = net.L1Distance([label, prediction], "error")
    near = net.Min([error, delta], "near")
    beyond = net.Mul([net.Sub([error, near], "excess"), delta], "beyond")
    return net.Add([net.Scale(net.Sqr(near, "square"), "within", scale=0.5), beyond], "losses")


def squared(net, prediction, label):
    return net.SquaredL2Distance([label, prediction], "losses")


def build(core, work):
    """The net, and the names of its weighted mean loss and of the prediction's gradient."""
    net = core.Net(work["program"])
    prediction = net.Squeeze("prediction", "squeezed", dims=[1])
    label, weight = (net.StopGradient(name, f"fixed_{name}") for name in ("label", "weight"))
    losses = globals()[work["program"]](net, prediction, label)
    loss = net.AveragedLoss(net.Mul([losses, weight], "weighted"), "loss")
    return net, [str(loss), str(net.AddGradientOperators([loss])["prediction"])]


def in_workspace(core, workspace, work, feed):
    net, fetches = build(core, work)
    for name, x in feed.items():
        workspace.FeedBlob(name, x)
    workspace.CreateNet(net, overwrite=True)
    net_name = net.Name()

    def run():
        for name, x in feed.items():
            workspace.FeedBlob(name, x)
        workspace.RunNet(net_name)
        return workspace.FetchBlobs(fetches)

    return run
