AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: A REST API that headgate limits. See integrations/aws/README.md.

Parameters:
  HeadgateUrl:
    Type: String
    Description: Where the daemon listens, such as http://10.0.0.5:7429.
    AllowedPattern: https?://.+
  TokenSecret:
    Type: String
    Description: The name of the secret, in Secrets Manager, that holds the daemon's api.token_file.
  OnFailure:
    Type: String
    Description: While the daemon is down, serve requests or answer 503.
    AllowedValues: [allow, deny]
    Default: allow
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets from which the daemon can be reached.
  SecurityGroupIds:
    Type: List<AWS::EC2::SecurityGroup::Id>

Resources:
  Api:
    Type: AWS::Serverless::Api
    Properties:
      StageName: live
      EndpointConfiguration: {Type: REGIONAL}
      Auth:
        DefaultAuthorizer: Headgate
        Authorizers:
          Headgate:
            FunctionArn: !GetAtt Authorizer.Arn
            FunctionPayloadType: REQUEST
            # A cached result would let requests pass uncounted.
            Identity: {ReauthorizeEvery: 0}
      # An authorizer can only deny, say "Unauthorized" or fail. These give each its real status.
      GatewayResponses:
        ACCESS_DENIED:
          StatusCode: 429
          ResponseParameters:
            Headers:
              Content-Type: "'application/problem+json'"
              Cache-Control: "'no-store'"
              Access-Control-Allow-Origin: "'*'"
              Access-Control-Expose-Headers: context.authorizer.access_control_expose_headers
              Retry-After: context.authorizer.retry_after
              WWW-Authenticate: context.authorizer.www_authenticate
              RateLimit: context.authorizer.ratelimit
              RateLimit-Policy: context.authorizer.ratelimit_policy
              RateLimit-Limit: context.authorizer.ratelimit_limit
              RateLimit-Remaining: context.authorizer.ratelimit_remaining
              RateLimit-Reset: context.authorizer.ratelimit_reset
              X-RateLimit-Limit: context.authorizer.x_ratelimit_limit
              X-RateLimit-Remaining: context.authorizer.x_ratelimit_remaining
              X-RateLimit-Reset: context.authorizer.x_ratelimit_reset
          ResponseTemplates:
            application/json: $context.authorizer.problem
        UNAUTHORIZED:
          StatusCode: 403
          ResponseParameters:
            Headers:
              Content-Type: "'application/problem+json'"
              Cache-Control: "'no-store'"
              Access-Control-Allow-Origin: "'*'"
          ResponseTemplates:
            application/json: >-
              {"title": "Forbidden", "status": 403, "error": "expired_or_suspended",
              "detail": "This key has expired, or it or its account is suspended.", "allowed": false}
        AUTHORIZER_FAILURE:
          StatusCode: 503
          ResponseParameters:
            Headers:
              Content-Type: "'application/problem+json'"
              Cache-Control: "'no-store'"
              Access-Control-Allow-Origin: "'*'"
              Retry-After: "'1'"
          ResponseTemplates:
            application/json: >-
              {"title": "Rate limiter unavailable", "status": 503, "error": "limiter_unavailable",
              "detail": "Limits cannot be checked at the moment.", "allowed": false}

  Authorizer:
    Type: AWS::Serverless::Function
    Properties:
      CodeUri: authorizer
      Handler: authorizer.handler
      Runtime: python3.13
      MemorySize: 256
      Timeout: 10
      Layers: [!Ref Client]
      VpcConfig:
        SubnetIds: !Ref SubnetIds
        SecurityGroupIds: !Ref SecurityGroupIds
      Environment:
        Variables:
          HEADGATE_URL: !Ref HeadgateUrl
          HEADGATE_TOKEN: !Sub "{{resolve:secretsmanager:${TokenSecret}}}"
          HEADGATE_ON_FAILURE: !Ref OnFailure

  Client:
    Type: AWS::Serverless::LayerVersion
    Metadata: {BuildMethod: python3.13}
    Properties:
      ContentUri: ../python
      CompatibleRuntimes: [python3.13]

  # What you serve goes here. This one shows how to give allowed responses their rate headers.
  Application:
    Type: AWS::Serverless::Function
    Properties:
      Handler: index.handler
      Runtime: python3.13
      InlineCode: |
        def handler(event, _context):
            context = event["requestContext"]["authorizer"]
            headers = {name.replace("_", "-"): context[name] for name in context if "ratelimit" in name}
            return {"statusCode": 200, "headers": headers, "body": "hello"}
      Events:
        Root:
          Type: Api
          Properties: {RestApiId: !Ref Api, Path: /, Method: ANY}
        Rest:
          Type: Api
          Properties: {RestApiId: !Ref Api, Path: "/{proxy+}", Method: ANY}

Outputs:
  Url:
    Value: !Sub https://${Api}.execute-api.${AWS::Region}.${AWS::URLSuffix}/live/
