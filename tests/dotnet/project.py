"""A C# project with a library beside it, which the real `dotnet` builds.

So that it needs no NuGet, it takes its libraries from the built `plain` app. It also holds the two
files that Microsoft's SDK package would write.
"""

import json

from tests.support import dotnet
from tests.support.local import write_files

# With these a build leaves no server running, and calls nobody.
BUILD_ENVIRONMENT = {
    "MSBUILDDISABLENODEREUSE": "1",
    "UseSharedCompilation": "false",
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE": "1",
}
PROJECT = """
    <Project Sdk="Microsoft.NET.Sdk">
      <PropertyGroup>
        <TargetFramework>net10.0</TargetFramework>
        <OutputType>Exe</OutputType>
        <UseAppHost>false</UseAppHost>
        {more}
      </PropertyGroup>
      <ItemGroup>
        <Reference Include="../plain/*.dll" Exclude="../plain/App.dll" />
        <ProjectReference Include="..\\Words\\Words.csproj" />
        <None Update="{copied}" CopyToOutputDirectory="PreserveNewest" />
      </ItemGroup>
    </Project>
"""
PROGRAM = """
    using Microsoft.Azure.Functions.Worker;
    using Microsoft.Azure.Functions.Worker.Http;
    using Microsoft.Extensions.Hosting;

    new HostBuilder().ConfigureFunctionsWorkerDefaults().Build().Run();

    public class Functions
    {
        public string Hello(HttpRequestData request) =>
            Words.Greeting + " " + System.Environment.GetEnvironmentVariable("WHOM");
    }
"""
LIBRARY = """
    <Project Sdk="Microsoft.NET.Sdk">
      <PropertyGroup><TargetFramework>net10.0</TargetFramework></PropertyGroup>
    </Project>
"""
NO_FEEDS = "<configuration><packageSources><clear /></packageSources></configuration>"
COPIED = "host.json;worker.config.json;functions.metadata;notes.txt;local.settings.json"


def words(greeting):
    return {
        "Words/Words.cs": f"public class Words {{ public static string Greeting = {greeting}; }}"
    }


def write_project(home, more="", copied=COPIED):
    plain = dotnet.published("plain", home / "plain")
    files = {
        "NuGet.Config": NO_FEEDS,
        "Words/Words.csproj": LIBRARY,
        "app/App.csproj": PROJECT.format(more=more, copied=copied),
        "app/Program.cs": PROGRAM,
        "app/host.json": {"version": "2.0"},
        "app/local.settings.json": {"Values": {"WHOM": "tea"}},
        "app/worker.config.json": (plain / "worker.config.json").read_bytes(),
        "app/functions.metadata": json.loads((plain / "functions.metadata").read_bytes())[:1],
        "app/notes.txt": "private",
        "app/.funcignore": "notes.txt",
    }
    return write_files(home, files | words('"hello"')) / "app"
