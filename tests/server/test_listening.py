import asyncio

from grpc._cython import cygrpc

from interlock_gateway.listening import new_server


def test_a_caller_that_hangs_up_is_no_error_but_other_failures_are(caplog):
    async def serve():
        new_server(1024)

    asyncio.run(serve())
    status = cygrpc.SendStatusFromServerOperation((), 0, b"", 0)
    message = cygrpc.SendMessageOperation(b"", 0)
    for operation in (status, message):
        error = cygrpc.ExecuteBatchError(f'Failed "execute_batch": {(operation,)}')
        cygrpc._LOGGER.error("raised in core", exc_info=error)
    assert ["SendMessage" in str(record.exc_info[1]) for record in caplog.records] == [True]
